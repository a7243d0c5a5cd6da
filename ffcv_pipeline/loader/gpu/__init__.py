"""Decoding on a GPU: which decoders move there, the steps that replace them, and the check at first use."""
