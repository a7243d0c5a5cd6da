"""Ready-made loaders for common tasks."""

from .imagenet import IMAGENET_MEAN, IMAGENET_STD, ImageNetLoader, ProgressiveResolution, imagenet_loader

__all__ = ["IMAGENET_MEAN", "IMAGENET_STD", "ImageNetLoader", "ProgressiveResolution", "imagenet_loader"]
