"""Resampling: the filters along one axis, and the kernels that apply them."""
