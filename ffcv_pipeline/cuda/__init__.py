"""Pinned memory and streams for loading, and every CUDA kernel. Private to the package."""

from .normalization import normalize
from .transfers import SideStreams, Transfers, default_device, resolve_device

__all__ = ["SideStreams", "Transfers", "default_device", "normalize", "resolve_device"]
