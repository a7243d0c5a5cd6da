"""What `ffcv-pipeline info` says about a dataset."""

from typing import Any

import numpy as np

from ..fields import BytesField, Field, FloatField, InstanceMasksField, IntField, MaskField, NDArrayField, RGBImageField
from ..fields.rows import RowsField
from ..fields.type_ids import FIELD_CLASSES
from ..format import jpeg_header, layout
from ..format.masks import batch_type
from ..sources.formats.ffcv.dataset import FfcvDataset, NeedsFieldClass
from ..sources.formats.ffcv.files import FfcvFiles
from ..sources.in_place.source import lister
from ..sources.opening import is_source, open_files
from ..storage.files import FileSet
from ..storage.names import Names, as_list

_BYTES_FOR_A_JPEG_HEADER = 1 << 16


def open_converted(names: Names, **options: Any) -> tuple[FfcvFiles, FfcvDataset | None]:
    """There is no dataset if there are custom fields: their classes decide where each column of metadata lies."""
    files = open_files(names, **options)
    try:
        return files, FfcvDataset(files)
    except NeedsFieldClass:
        for part in files.parts:
            part.finish_opening()
        return files, None


def summarise_source(names: Names, **options: Any) -> dict[str, Any]:
    """Of images in place. It opens none of them."""
    images = lister(as_list(names), options)()
    labels, class_names = images.labels, images.class_names
    fields: dict[str, dict[str, Any]] = {"image": {"type": "RGBImageField"}}
    if labels is not None:
        fields["label"] = {"type": "IntField", "min": int(labels.min()), "max": int(labels.max())}
    fields |= {name: {"type": type(each.field).__name__} for name, each in images.annotations.items()}
    return {
        "path": images.path,
        "in_place": True,
        "num_samples": len(images.names),
        "size_bytes": None if images.sizes is None else int(images.sizes.clip(0).sum()),
        "fields": fields,
        "num_classes": class_names and len(class_names),
        "class_names": class_names,
        "settings": images.settings,
        "fingerprint": images.fingerprint,
        "notes": list(images.notes),
    }


def summarise(names: Names, **options: Any) -> dict[str, Any]:
    """Plain values that JSON can express. `options` are those of `write`, for a source."""
    if is_source(names):
        return summarise_source(names, **options)
    files, dataset = open_converted(names, **options)
    fields: dict[str, dict[str, Any]] = {}
    for name, type_id in zip(files.parts[0].field_names, files.parts[0].type_ids, strict=True):
        fields[name] = {"type": FIELD_CLASSES[type_id].__name__ if type_id in FIELD_CLASSES else "custom"}
        if dataset:
            fields[name] |= describe_field(dataset.columns[name].field, dataset.columns[name].metadata, files)
    description = files.description
    return {
        "path": files.path,
        "files": [
            {
                "path": part.path,
                "size_bytes": part.size,
                "num_samples": part.num_samples,
                "checksums": part.has_checksums,
                "shard": (shard := part.description.shard) and {"index": shard.index, "count": shard.count},
            }
            for part in files.parts
        ],
        "size_bytes": files.size,
        "format_version": layout.VERSION,
        "page_size": files.page_size,
        "num_samples": files.num_samples,
        "fields": fields,
        "num_classes": None if description.class_names is None else len(description.class_names),
        "class_names": description.class_names,
        "settings": description.settings,
        "checksums": all(part.has_checksums for part in files.parts),
        "fingerprint": dataset.fingerprint if dataset else None,
        "skipped": len(description.skipped),
        "skipped_files": [{"name": name, "reason": reason} for name, reason in description.skipped],
    }


def describe_field(field: Field, column: np.ndarray, files: FileSet) -> dict[str, Any]:
    if isinstance(field, RGBImageField):
        jpegs = np.flatnonzero(column["mode"] == layout.MODE_JPEG)
        is_lossless = "orientation" in (column.dtype.names or ())
        has_markers = _has_restart_markers(files, column, int(jpegs[0])) if len(jpegs) and not is_lossless else None
        return {
            **({"lossless": True} if is_lossless else {}),
            "jpeg": len(jpegs),
            "raw": len(column) - len(jpegs),
            "restart_markers": has_markers,
            **{side: [int(column[side].min()), int(column[side].max())] for side in ("width", "height")},
        }
    if isinstance(field, NDArrayField):
        return {"dtype": str(field.dtype), "shape": list(field.shape)}
    if isinstance(field, MaskField):
        dtype, ignore_index = batch_type(column, field.ignore_index)
        return {"of": field.of, "ids": str(dtype), "ignore_index": ignore_index}
    if isinstance(field, InstanceMasksField):
        return {"of": field.of, "masks": int(column["rows"].sum()), "most_masks": int(column["rows"].max())}
    if isinstance(field, RowsField):
        counts = {"rows": int(column["rows"].sum()), "most_rows": int(column["rows"].max())}
        return {"of": field.of, **counts, "columns": layout.row_length(column, len(field.coordinates))}
    if isinstance(field, BytesField):
        return {"longest": int(column["size"].max())}
    if isinstance(field, IntField | FloatField) and len(finite := column[np.isfinite(column)]):
        return {"min": finite.min().item(), "max": finite.max().item()}
    return {}


def _has_restart_markers(files: FileSet, column: np.ndarray, sample_id: int) -> bool | None:
    pointer = int(column["data_ptr"][sample_id])
    size = min(_BYTES_FOR_A_JPEG_HEADER, int(files.extents[1][sample_id]) - pointer)
    header = jpeg_header.parse(files.read(pointer, max(size, 0)).tobytes())
    return None if header is None else header.restart_interval > 0
