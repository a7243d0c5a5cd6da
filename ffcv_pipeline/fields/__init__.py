"""The kinds of value that a sample can hold."""

from .base import Field
from .basics import FloatField, IntField
from .bytes import BytesField
from .instances import InstanceMasksField
from .json import JSONField
from .mask import MaskField
from .ndarray import NDArrayField, TorchTensorField
from .rgb_image import RGBImageField
from .rows import BoxesField, KeypointsField
from .text import TextField

__all__ = [
    "BoxesField",
    "BytesField",
    "Field",
    "FloatField",
    "InstanceMasksField",
    "IntField",
    "JSONField",
    "KeypointsField",
    "MaskField",
    "NDArrayField",
    "RGBImageField",
    "TextField",
    "TorchTensorField",
]
