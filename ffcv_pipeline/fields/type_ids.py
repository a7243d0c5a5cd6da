"""Which class each type id in a file stands for, and how much of a built-in field a subclass leaves as it is."""

from ..format.layout import TypeId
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

FIELD_CLASSES: dict[TypeId, type[Field]] = {
    TypeId.FLOAT: FloatField,
    TypeId.INT: IntField,
    TypeId.RGB_IMAGE: RGBImageField,
    TypeId.BYTES: BytesField,
    TypeId.NDARRAY: NDArrayField,
    TypeId.JSON: JSONField,
    TypeId.TORCH_TENSOR: TorchTensorField,
    TypeId.MASK: MaskField,
    TypeId.BOXES: BoxesField,
    TypeId.KEYPOINTS: KeypointsField,
    TypeId.TEXT: TextField,
    TypeId.INSTANCE_MASKS: InstanceMasksField,
}
_TYPE_IDS = {field_class: type_id for type_id, field_class in FIELD_CLASSES.items()}


def type_id_of(field: Field) -> TypeId:
    """A subclass of a built-in field counts as custom."""
    return _TYPE_IDS.get(type(field), TypeId.CUSTOM)


def inherits(field: Field, *attributes: str) -> bool:
    """Whether the field is built in, or derives from a built-in one and overrides none of `attributes`."""
    base = next((ancestor for ancestor in type(field).__mro__ if ancestor in _TYPE_IDS), None)
    return base is not None and all(getattr(type(field), name) is getattr(base, name) for name in attributes)
