"""The stages that start a pipeline. Each can also be imported from its field's module."""

from ...pipeline.crops import get_center_crop, get_random_crop
from .annotations import BoxesDecoder, InstanceMasksDecoder, KeypointsDecoder, MaskDecoder
from .buckets import BucketRGBImageDecoder
from .geometry import CropCornerDecoder, GeometryDecoder, ImageSizeDecoder, OriginalSizeDecoder
from .images import (
    CenterCropRGBImageDecoder,
    RandomResizedCropRGBImageDecoder,
    ResizedCropRGBImageDecoder,
    ResizeRGBImageDecoder,
    SimpleRGBImageDecoder,
)
from .values import BytesDecoder, FloatDecoder, IntDecoder, NDArrayDecoder, TextDecoder

__all__ = [
    "BoxesDecoder",
    "BucketRGBImageDecoder",
    "BytesDecoder",
    "CenterCropRGBImageDecoder",
    "CropCornerDecoder",
    "FloatDecoder",
    "GeometryDecoder",
    "ImageSizeDecoder",
    "InstanceMasksDecoder",
    "IntDecoder",
    "KeypointsDecoder",
    "MaskDecoder",
    "NDArrayDecoder",
    "OriginalSizeDecoder",
    "RandomResizedCropRGBImageDecoder",
    "ResizeRGBImageDecoder",
    "ResizedCropRGBImageDecoder",
    "SimpleRGBImageDecoder",
    "TextDecoder",
    "get_center_crop",
    "get_random_crop",
]
