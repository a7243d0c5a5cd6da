"""`ffcv-pipeline info`."""

import json
from collections.abc import Iterator
from typing import Annotated, Any

import typer

from .common import Dataset, as_given, counted, say
from .source_options import with_source_options

_SKIPPED_SHOWN = 10


@with_source_options
def command(
    file: Dataset,
    as_json: Annotated[bool, typer.Option("--json", help="Print everything as JSON.")] = False,
    **options: Any,
) -> None:
    """Describe a dataset, or images as they would be loaded in place."""
    from ..inspection.summary import summarise

    summary = summarise(as_given(file), **options)
    if as_json:
        print(json.dumps(summary, indent=2))
        return
    rows = list(_rows(summary))
    width = max(len(title) for title, _ in rows)
    for title, value in rows:
        say(f"{title:<{width}}  {value}")


def _rows(summary: dict[str, Any]) -> Iterator[tuple[str, str]]:
    from rich.filesize import decimal

    from .._utils.text import format_list

    files = summary.get("files", [])
    if len(files) > 1:
        yield "files", f"{len(files):,}, from {files[0]['path']} to {files[-1]['path']}"
    else:
        yield "file" if files else "source", summary["path"]
        if shard := files and files[0]["shard"]:
            yield "shard", f"{shard['index']} of {shard['count']}, counting from 0"
    if summary["size_bytes"] is not None:
        pages = f", in pages of {summary['page_size'] >> 20} MiB" if files else ""
        yield "size", decimal(summary["size_bytes"]) + pages
    yield "samples", f"{summary['num_samples']:,}"
    for name, field in summary["fields"].items():
        yield f"field {name}", ", ".join([field["type"], *_details(field)])
    if summary["class_names"] is not None:
        yield "classes", f"{summary['num_classes']:,}: {format_list(summary['class_names'])}"
    if summary["settings"]:
        yield "settings", ", ".join(_flattened(summary["settings"]))
    if not files:
        yield from (("note", note) for note in summary["notes"])
        return
    checked = sum(file["checksums"] for file in files)
    known = {0: "none (written by FFCV)", len(files): "yes"}
    yield "checksums", known.get(checked, f"in {checked:,} of the files")
    if checked:
        yield "skipped", counted(summary["skipped"], "bad image")
    for entry in summary["skipped_files"][:_SKIPPED_SHOWN]:
        yield "", f"{entry['name']}: {entry['reason']}"
    if summary["skipped"] > _SKIPPED_SHOWN:
        yield "", "--json lists them all"


def _details(field: dict[str, Any]) -> Iterator[str]:
    if "jpeg" in field:
        markers = {True: " with restart markers", False: " without restart markers", None: ""}
        kind = " kept without loss" if field.get("lossless") else markers[field["restart_markers"]]
        yield f"{field['jpeg']:,} JPEG{kind}"
        yield f"{field['raw']:,} raw"
        yield "{} to {} px wide, {} to {} px high".format(*field["width"], *field["height"])
    if "shape" in field:
        yield f"{field['dtype']}, shape {tuple(field['shape'])}"
    if "of" in field:
        yield f"of {field['of']}"
    if "ids" in field:
        yield f"{field['ids']}, padded with {field['ignore_index']}"
    if "rows" in field:
        yield f"{counted(field['rows'], 'row')} of {field['columns']} numbers, up to {field['most_rows']:,} in a sample"
    if "masks" in field:
        yield f"{counted(field['masks'], 'mask')}, up to {field['most_masks']:,} in a sample"
    if "longest" in field:
        yield f"up to {counted(field['longest'], 'byte')}"
    if "min" in field:
        yield f"{field['min']} to {field['max']}"


def _flattened(settings: dict[str, Any]) -> Iterator[str]:
    for name, value in settings.items():
        if name == "fields" and isinstance(value, dict):
            yield from (f"{field}: {json.dumps(own)}" for field, own in value.items())
        elif name != "source_signature":
            yield f"{name}={value}"
