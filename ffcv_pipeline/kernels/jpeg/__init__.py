"""Decoding part of a baseline JPEG into planar YCbCr. Section numbers refer to ITU-T T.81.

    header, sampling    what the JPEG is
    starts              where its MCUs start, from restart markers (segments), a scan (scan) or a stored list (index)
    region              decoding a rectangle of MCUs from those starts, through huffman and idct

No sequence of bytes makes this code leave its buffers. Each module says which check or padding it relies on.
"""
