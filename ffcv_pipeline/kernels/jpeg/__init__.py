"""Decoding part of a baseline 4:2:0 JPEG into planar YCbCr. Section numbers refer to ITU-T T.81.

No sequence of bytes makes this code leave its buffers. Each module says which check or padding it relies on.
"""
