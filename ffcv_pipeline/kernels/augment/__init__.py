"""The kernels of the stages that follow a decoder."""
