"""Ready-made loaders for common tasks."""

from .detection import DetectionLoader, detection_loader
from .imagenet import IMAGENET_MEAN, IMAGENET_STD, ImageNetLoader, ProgressiveResolution, imagenet_loader

__all__ = [
    "IMAGENET_MEAN",
    "IMAGENET_STD",
    "DetectionLoader",
    "ImageNetLoader",
    "ProgressiveResolution",
    "detection_loader",
    "imagenet_loader",
]
