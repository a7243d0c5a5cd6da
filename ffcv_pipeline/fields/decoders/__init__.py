"""The stages that start a pipeline. Each can also be imported from its field's module."""

from ...pipeline.crops import get_center_crop, get_random_crop
from .annotations import BoxesDecoder, GeometryDecoder, InstanceMasksDecoder, KeypointsDecoder, MaskDecoder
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
    "BytesDecoder",
    "CenterCropRGBImageDecoder",
    "FloatDecoder",
    "GeometryDecoder",
    "InstanceMasksDecoder",
    "IntDecoder",
    "KeypointsDecoder",
    "MaskDecoder",
    "NDArrayDecoder",
    "RandomResizedCropRGBImageDecoder",
    "ResizeRGBImageDecoder",
    "ResizedCropRGBImageDecoder",
    "SimpleRGBImageDecoder",
    "TextDecoder",
    "get_center_crop",
    "get_random_crop",
]
