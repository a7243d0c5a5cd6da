"""`ffcv-pipeline write`."""

import os
import re
import time
from datetime import timedelta
from pathlib import Path
from typing import Annotated

import typer

from .._utils.limits import memory_limit
from ..errors import ConfigError, WriteError
from ..sources.names import ARCHIVES, is_image
from ..sources.registry import FORMATS
from .common import counted, say

_COLUMNS, _ANNOTATIONS = "Tables, Parquet and WebDataset", "Masks, boxes and keypoints"
_MAX_RESOLUTION = 500


def _split(value: str | None) -> str | None:
    if value is not None and not re.fullmatch(r"\w[\w.+ -]*", value):
        raise typer.BadParameter(f"{value!r} is not the name of a split, such as train, val or test.")
    return value


def _shard(value: str | None) -> str | None:
    try:
        _part(value)
    except ConfigError as error:
        raise typer.BadParameter(str(error)) from None
    return value


def _part(shard: str | None) -> tuple[int, int] | None:
    if shard is None:
        return None
    match = re.fullmatch(r"([0-9]{1,9})/([0-9]{1,9})", shard)
    if not match or int(match[1]) >= int(match[2]):
        raise ConfigError(f"{shard!r} is not I/N with I from 0 to N - 1, such as 0/16.")
    return int(match[1]), int(match[2])


def _probability(value: float) -> float:
    if not 0 <= value <= 1:  # A range check of the parser's would let "nan" through.
        raise typer.BadParameter(f"{value} is not from 0 to 1.")
    return value


def _check_output(source: Path, name: str) -> None:
    """First of all, so that the message is about the real mistake when a pattern has filled in both arguments."""
    from ..writer.output import check_output

    hint = " To convert several files, give their folder as SOURCE and then the file to write."
    check_output(name, hint=hint if source.is_file() else "")
    output = Path(name)
    is_named_as_a_source = is_image(name) or name.lower().endswith((".parquet", *ARCHIVES))
    if is_named_as_a_source and os.path.exists(name) and not output.stat().st_size:
        raise WriteError(f"{output} is empty, but is named as a source is, so it is not replaced. Choose another name.")


def _is_given(context: typer.Context | None, option: str) -> bool:
    source = None if context is None else context.get_parameter_source(option)
    return source is not None and source.name != "DEFAULT"


def command(
    source: Annotated[
        Path,
        typer.Argument(
            help="Class folders, ImageNet, a table, shards, COCO, YOLO, VOC, or images and masks. Or a quoted pattern."
        ),
    ],
    output: Annotated[
        str, typer.Argument(help="The file or URL to write, such as train.ffcv. Only a dataset is replaced.")
    ],
    split: Annotated[
        str | None,
        typer.Option(
            metavar="NAME", callback=_split, help="Such as train, val or test. Needed when SOURCE holds several."
        ),
    ] = None,
    max_resolution: Annotated[
        int,
        typer.Option(
            min=1,
            max=65500,
            show_default="500, unless --lossless or --max-short-side is given",
            help="Shrink images whose longer side exceeds this.",
        ),
    ] = _MAX_RESOLUTION,
    compress_probability: Annotated[
        float, typer.Option(callback=_probability, help="The chance that an image is stored as JPEG, not raw: 0 to 1.")
    ] = 0.5,
    jpeg_quality: Annotated[int, typer.Option(min=1, max=100, help="The quality of stored JPEGs.")] = 90,
    lossless: Annotated[
        bool, typer.Option("--lossless", help="Keep baseline JPEGs as they are, and store other images raw.")
    ] = False,
    max_short_side: Annotated[
        int | None, typer.Option(min=1, max=65500, help="Shrink images whose shorter side exceeds this.")
    ] = None,
    workers: Annotated[
        int | None, typer.Option(min=1, show_default="one a core", help="Processes that decode and encode.")
    ] = None,
    seed: Annotated[int, typer.Option(min=0, help="Decides the stored order and which images become JPEG.")] = 0,
    shuffle: Annotated[
        bool | None, typer.Option(show_default="training only", help="Store the images in random order.")
    ] = None,
    classes: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Only these classes, one name a line. Labels are numbered afresh."),
    ] = None,
    limit: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Only N images, spread evenly over the classes.")
    ] = None,
    skip_bad: Annotated[
        bool, typer.Option("--skip-bad", help="Leave out and list unreadable images instead of stopping.")
    ] = False,
    if_needed: Annotated[
        bool | None,
        typer.Option(
            "--if-needed/--force",
            show_default="only with --shard",
            help="Keep an OUTPUT that is complete for the same source and settings.",
        ),
    ] = None,
    # For write_dataset.sh, which must not write one folder of classes as both splits, and may have no source.
    need_splits: Annotated[bool, typer.Option("--need-splits", hidden=True)] = False,
    generate_sample: Annotated[bool, typer.Option("--generate-sample", hidden=True)] = False,
    shard: Annotated[
        str | None,
        typer.Option(metavar="I/N", callback=_shard, help="Write only the Ith of N parts, counting from 0."),
    ] = None,
    format: Annotated[
        str | None,
        typer.Option(metavar="NAME", show_default="recognised", help=f"How to read SOURCE: {', '.join(FORMATS)}."),
    ] = None,
    encoding: Annotated[
        str | None,
        typer.Option(metavar="NAME", show_default="UTF-8", help="That of tables and other text, such as cp1252."),
    ] = None,
    upright: Annotated[
        bool | None,
        typer.Option(show_default="upright, except for ImageNet", help="Turn photos as their EXIF tag says."),
    ] = None,
    background: Annotated[
        str | None,
        typer.Option(
            metavar="COLOUR", show_default="white", help="What lies under transparent pixels: a name, #rrggbb, or none."
        ),
    ] = None,
    pixel_range: Annotated[
        str | None,
        typer.Option(metavar="LOW,HIGH", show_default="measured", help="Black and white in images of over 8 bits."),
    ] = None,
    val_fraction: Annotated[
        float | None,
        typer.Option(metavar="SHARE", help="Hold out this share of each class. --split val is what is held out."),
    ] = None,
    no_labels: Annotated[bool, typer.Option("--no-labels", help="Leave out any labels.")] = False,
    no_text: Annotated[bool, typer.Option("--no-text", help="Leave out any captions.")] = False,
    image_column: Annotated[
        str | None, typer.Option(metavar="NAME", rich_help_panel=_COLUMNS, help="The images' paths or bytes.")
    ] = None,
    label_column: Annotated[
        str | None, typer.Option(metavar="NAME", rich_help_panel=_COLUMNS, help="The classes' names or numbers.")
    ] = None,
    text_column: Annotated[
        str | None, typer.Option(metavar="NAME", rich_help_panel=_COLUMNS, help="The captions, for the field `text`.")
    ] = None,
    split_column: Annotated[
        str | None, typer.Option(metavar="NAME", rich_help_panel=_COLUMNS, help="Each row's split, or none.")
    ] = None,
    allow_missing_shards: Annotated[
        bool, typer.Option("--allow-missing-shards", rich_help_panel=_COLUMNS, help="Use a series that lacks files.")
    ] = False,
    images: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Where the paths in a table or in COCO's JSON start from.")
    ] = None,
    masks: Annotated[
        Path | None, typer.Option(metavar="DIR", rich_help_panel=_ANNOTATIONS, help="The masks of SOURCE's images.")
    ] = None,
    colours: Annotated[
        Path | None,
        typer.Option(metavar="FILE", rich_help_panel=_ANNOTATIONS, help="A table of each class's colour in the masks."),
    ] = None,
    annotations: Annotated[
        str | None,
        typer.Option(
            metavar="mask,boxes,instances,keypoints",
            show_default="all that it has but instances",
            rich_help_panel=_ANNOTATIONS,
            help="What to take from COCO, YOLO or VOC.",
        ),
    ] = None,
    ignore_index: Annotated[
        int | None,
        typer.Option(
            min=0,
            max=65535,
            show_default="255 for 8 bits",
            rich_help_panel=_ANNOTATIONS,
            help="The id that pads a mask.",
        ),
    ] = None,
    context: typer.Context = None,  # type: ignore[assignment]
) -> None:
    """Convert one split of ImageNet, or of images with labels, captions or annotations, to a dataset file."""
    if lossless and _is_given(context, "compress_probability"):
        raise ConfigError("--lossless decides itself which images are JPEGs. Leave out it or --compress-probability.")
    is_chosen = max_resolution != _MAX_RESOLUTION or _is_given(context, "max_resolution")
    longest = None if (lossless or max_short_side) and not is_chosen else max_resolution
    if memory_limit():
        # OpenCV's copy of OpenBLAS reserves memory for each core as it loads, and crashes if it cannot. It is not used.
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

    from rich.filesize import decimal

    from .._utils.machine import usable_cores
    from ..convert.conversion import Conversion, Settings
    from ..sources.options import Options
    from ..sources.samples import select
    from ..sources.splits import find_split
    from ..writer.output import shown
    from ..writer.partial_file import translate_resource_errors

    started, workers = time.monotonic(), workers or usable_cores()
    output, part = os.fspath(output), _part(shard)
    options = Options(
        split, format, no_labels, classes, limit, encoding, upright, image_column, label_column, text_column,
        images, masks, annotations, ignore_index, val_fraction=val_fraction, colours=colours,
        split_column=split_column, no_text=no_text, allow_missing_shards=allow_missing_shards,
        background="white" if background is None else background, pixel_range=pixel_range,
    )  # fmt: skip
    with translate_resource_errors(shown(output)):
        _check_output(source, output)
        if generate_sample:
            from .sample_images import generate

            generate(source)
        found = find_split(source, options, need_splits=need_splits)
        say(f"Found the {found.name} split: {found.split.description}.")
        samples = select(found, options, workers)
        for note in samples.notes:
            say(note)
        of_classes = f" of {counted(len(samples.class_names), 'class', 'classes')}" if samples.class_names else ""
        with_values = f", with {', '.join(samples.values)}" if samples.values else ""
        say(f"{counted(len(samples.chosen), 'image')}{of_classes}{with_values}.")

        is_for_training = found.is_named or samples.labels is not None or (found.format != "folders" and samples.values)
        shuffled = bool(is_for_training and samples.split.startswith("train")) if shuffle is None else shuffle
        settings = Settings(
            longest, compress_probability, jpeg_quality, seed, shuffled, skip_bad, lossless, max_short_side
        )
        conversion = Conversion(samples, settings, output, part)
        if part:
            say(f"Shard {part[0]}/{part[1]} has {len(conversion.positions):,} of them.")
        if (bool(part) if if_needed is None else if_needed) and conversion.is_complete():
            say(
                f"{shown(output)} is already complete for this source and these settings. "
                "Add --force to write it again."
            )
            return
        written = conversion.run(workers, say)

    if skipped := conversion.description.skipped:
        say(f"Skipped {counted(len(skipped), 'bad image')}:")
        for name, reason in skipped:
            say(f"  {name}: {reason}")
    elapsed = timedelta(seconds=round(time.monotonic() - started))
    line = f"Wrote {shown(output)}: {counted(written, 'image')}, {decimal(conversion.size)}, in {elapsed}."
    if not lossless and 0 < (source_size := conversion.source_size) < conversion.size:
        line += f" The source has only {decimal(source_size)}: --lossless keeps JPEGs as they are, at about their size."
    say(line)
