"""What the presets share: the pipelines of the fields beside the image, and the order of a batch's outputs."""

from typing import Any

from ..fields import BytesField, FloatField, IntField
from ..pipeline import PipelineSpec
from ..reader import Reader
from ..transforms import Squeeze, ToDevice, ToTensor


def plain_pipeline(reader: Reader, name: str, device: Any) -> list[Any]:
    field = reader.handlers[name]
    if not field.yields_tensors:
        return []
    if isinstance(field, IntField | FloatField):
        return [field.get_decoder_class()(), ToTensor(), Squeeze(), ToDevice(device)]
    if isinstance(field, BytesField):  # Bytes and JSON are unpacked on the host.
        return [ToTensor()]
    return [ToTensor(), ToDevice(device)]


def ordered_outputs(reader: Reader, outputs: dict[str, list[Any]]) -> dict[str, Any]:
    """A batch follows the file's order of fields, so fields that are wanted in another order become extra outputs."""
    pipelines: dict[str, Any] = dict.fromkeys(reader.field_names)
    to_come = iter(reader.field_names)
    for name, stages in outputs.items():
        if name in to_come:  # This uses up the names as far as that one, or else all of them.
            pipelines[name] = stages
        else:
            pipelines[f"{name} after the image"] = PipelineSpec(name, transforms=stages)
    return pipelines
