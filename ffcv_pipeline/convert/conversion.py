"""Converting a split to a dataset file: what `ffcv-pipeline write` does."""

import contextlib
import json
import shutil
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
from rich.filesize import decimal

from .._utils.changes import collecting, remark
from .._utils.text import format_list
from ..errors import ConfigError, DatasetError, SampleError, WriteError
from ..fields import RGBImageField
from ..fields.lossless import KeptJpeg, keep_or_decode
from ..format import layout
from ..format.extension import Checksummer, Description, Shard
from ..imaging.opencv import encode_jpeg, shrink
from ..sources.formats.ffcv.files import FfcvFiles
from ..sources.listing import SampleRef, read
from ..sources.samples import Samples
from ..storage.names import Alone
from ..storage.remote.failures import UnreachableError
from ..writer.feed import Feed, write_feed
from ..writer.output import Name, open_output, shown, written_at
from ..writer.partial_file import PartialFile
from ..writer.schema import Schema

_FEWEST_PROBES, _MOST_PROBES = 24, 256
_TABLE_BYTES_A_SAMPLE = 100
_KEPT_IMAGES_A_PAGE = 32  # At least. What does not fit a page starts the next, which must waste little.


@dataclass(frozen=True)
class Settings:
    """All that decides the file's bytes, apart from the images. It is stored in the file."""

    max_resolution: int | None
    compress_probability: float
    jpeg_quality: int
    seed: int
    shuffled: bool
    skip_bad: bool
    lossless: bool = False
    max_short_side: int | None = None

    def as_stored(self) -> dict[str, Any]:
        """Without what does not apply, so that a file from before an option existed still counts as complete."""
        unused = ("compress_probability" if self.lossless else "lossless",)
        return {name: value for name, value in vars(self).items() if value is not None and name not in unused}

    def image_field(self) -> RGBImageField:
        mode, limit = "lossless" if self.lossless else "proportion", self.max_short_side
        return RGBImageField(
            mode, self.max_resolution, None, self.jpeg_quality, self.compress_probability, max_short_side=limit
        )

    def __str__(self) -> str:
        limits = [f"{self.max_resolution} px"] if self.max_resolution else []
        limits += [f"{self.max_short_side} px on the shorter side"] if self.max_short_side else []
        shrunk, share = f"Images over {' or '.join(limits)} are shrunk", self.compress_probability
        if self.lossless:
            again = f" {shrunk}, and the JPEGs among them encoded again at quality {self.jpeg_quality}."
            return f"Baseline JPEGs are kept as they are, and other images are stored raw.{again if limits else ''}"
        return shrunk + (f", and {100 * share:g}% become JPEG of quality {self.jpeg_quality}." if share else ".")


class Conversion:
    """`part` is (I, N), to write only the Ith of N runs of the samples that the whole file would hold."""

    def __init__(self, samples: Samples, settings: Settings, output: Name, part: tuple[int, int] | None = None) -> None:
        self._samples, self._settings, self._output = samples, settings, output
        self._field, total = settings.image_field(), len(samples.chosen)
        count = int(np.clip(total // 200, _FEWEST_PROBES, _MOST_PROBES))
        self._probes = [*samples.images.probe(samples.chosen, count)]
        self._sizes, self._modified = samples.images.stat()
        stored = {"split": samples.split} | settings.as_stored() | ({"upright": True} if samples.upright else {})
        stored |= samples.options.rendering_settings()
        stored["source_signature"] = self._source_signature()
        self._skipped: Counter[int] = Counter()  # by label
        self.description = Description(samples.class_names or None, stored | {"source_folder": samples.images.origin})
        self.description.image_ids, self.description.category_ids = [], samples.category_ids
        index, parts = part or (0, 1)
        if parts > total:
            raise ConfigError(f"{total:,} images cannot be cut into {parts:,} shards. Ask for fewer.")
        self.positions = range(total * index // parts, total * (index + 1) // parts)
        if part:
            # A shard that met a bad image is written again with --skip-bad, and must still fit the others.
            shared = json.dumps([stored | {"skip_bad": None}, samples.class_names], sort_keys=True)
            self.description.shard = Shard(index, parts, Checksummer(shared.encode()).hexdigest())
        self.size = 0  # of the file, once it is written

    @cached_property
    def _existing(self) -> Description | None:
        """That of the output, if it is a finished dataset."""
        try:
            [tables] = FfcvFiles(Alone(self._output)).parts
            tables.check_unread_tables()
        except UnreachableError:
            raise
        except (DatasetError, OSError):
            return None
        return tables.description

    def is_complete(self) -> bool:
        """Whether the output is a finished file from the same images and settings."""
        stored, wanted, samples = self._existing, self.description, self._samples
        if stored is None or (stored.class_names, stored.shard) != (wanted.class_names, wanted.shard):
            return False
        # Without bad images, that flag changes nothing.
        same_settings = stored.settings | ({} if stored.skipped else {"skip_bad": self._settings.skip_bad})
        same_settings["source_folder"] = wanted.settings["source_folder"]  # The source may have been renamed.
        modified = max([self._modified, *(values.modified() for values in samples.values.values())])
        written = written_at(self._output)
        return same_settings == wanted.settings and (written is None or modified <= written)

    def run(self, workers: int, say: Callable[[str], None]) -> int:
        """Returns the number of images written. Those left out are in `description.skipped`."""
        self._refuse_to_replace_another_part()
        images = self._samples.images
        feed = Feed(
            count=len(self.positions),
            refs=self._refs(),
            load=self._load,
            describe=lambda ref: images.where(ref[0]),
            source_name=lambda ref: images.names[ref[0]],
            on_bad=self._on_bad,
            on_written=self._on_written,
            first_position=self.positions.start,
        )
        schema = Schema(self._samples.fields(self._field))
        with open_output(self._output) as file:  # This clears leftovers, which may be what fills the disk.
            self._check_room(file, say)
            count = write_feed(
                file,
                feed,
                schema,
                self.description,
                seed=self._settings.seed,
                num_workers=workers,
                page_size=self._page_size(),
            )
        self.size = file.size
        for line in feed.changes.lines():
            say(line)
        if emptied := self._classes_all_skipped():
            say(f"Warning: every image of these classes was bad, so they have none: {format_list(emptied)}.")
        return count

    @property
    def source_size(self) -> int:
        """About how many of the source's bytes the written images take up."""
        sizes, chosen, total = np.maximum(self._sizes, 0), self._samples.chosen, len(self._samples.images.names)
        mean = sizes[chosen].mean() if len(sizes) == total else sizes.sum() / total  # Parquet has one for each group.
        return round(mean * len(self.positions))

    def _load(self, ref: SampleRef) -> tuple[Any, ...]:
        image = self._image(ref[0], read(self._samples.images.resolve(ref)))
        return image, *self._samples.other_values(ref[0], *image.shape[:2])

    def _image(self, index: int, data: bytes) -> Any:
        """What the field's `prepare` would give, but turned and rendered as the source says."""
        samples = self._samples
        if not self._settings.lossless:
            return samples.pixels(index, data)
        orient, decode = partial(samples.orientation, index, data), partial(samples.pixels, index, data)
        image = keep_or_decode(data, self._field.shrunk_size, orient, decode)
        size = image.shape[0], image.shape[1]
        if not isinstance(image, KeptJpeg) and self._field.shrunk_size(size) == size:
            remark("Stored raw pixels, which take more room, since these are not whole baseline JPEGs")
        return image

    def _refuse_to_replace_another_part(self) -> None:
        """Otherwise jobs that were all given one name would each report success, and leave one part."""
        ours = self.description.shard
        theirs = self._existing.shard if ours and self._existing else None
        if ours and theirs and theirs.index != ours.index and theirs._replace(index=ours.index) == ours:
            raise WriteError(
                f"{shown(self._output)} holds shard {theirs.index}/{theirs.count} of this conversion, so it is not "
                f"replaced. Give each shard its own name, such as train-{ours.index:05}-of-{ours.count:05}.ffcv."
            )

    def _classes_all_skipped(self) -> list[str]:
        samples = self._samples
        if samples.labels is None:
            return []
        counts = np.bincount(samples.labels[samples.chosen])
        return [samples.class_names[label] for label, count in self._skipped.items() if count == counts[label]]

    def _refs(self) -> Iterator[SampleRef]:
        samples = self._samples
        shuffle = np.random.default_rng(self._settings.seed) if self._settings.shuffled else None
        return samples.images.refs(samples.chosen, shuffle, self.positions)

    def _on_written(self, refs: list[SampleRef]) -> None:
        if self._samples.image_ids and self.description.image_ids is not None:
            self.description.image_ids += [self._samples.image_ids[ref[0]] for ref in refs]

    def _on_bad(self, ref: SampleRef, reason: str) -> None:
        images, labels = self._samples.images, self._samples.labels
        if not self._settings.skip_bad:
            raise DatasetError(
                f"Cannot use the image {images.where(ref[0])}: {reason}. "
                "Replace or remove it, or add --skip-bad to leave such images out."
            )
        self.description.skipped.append([images.names[ref[0]], reason])
        if labels is not None:
            self._skipped[int(labels[ref[0]])] += 1
        if len(self.description.skipped) == len(self.positions):
            raise DatasetError(f"None of the images can be used. The last is {images.where(ref[0])}: {reason}.")

    def _check_room(self, file: PartialFile, say: Callable[[str], None]) -> None:
        expected, disk = self._expected_size(), shutil.disk_usage(file.folder)
        free = f"{decimal(disk.free)} free in {file.folder}"
        say(f"Expected size: about {decimal(expected)}, with {free}. {self._settings}")
        if disk.total and expected > disk.free:  # Some network file systems report no size at all.
            old = " The file that it replaces stays until the new one is complete." * file.replaces_a_local_file()
            smaller = "store more as JPEG: `500 1 90` takes a fifth of the space of `500 0.5 90`"
            if self._settings.lossless:
                smaller = "shrink the large images, with --max-short-side"
            raise WriteError(
                f"Not enough disk space for {file.name}: it needs about {decimal(expected)}, and "
                f"{decimal(disk.free)} is free.{old} {file.REMEDY_FOR_ROOM} Or {smaller}."
            )

    def _page_size(self) -> int:
        wanted = _KEPT_IMAGES_A_PAGE * round(self._mean_image_size) if self._settings.lossless else 0
        return min(max(layout.DEFAULT_PAGE_SIZE, 1 << wanted.bit_length()), layout.MAX_PAGE_SIZE)

    def _expected_size(self) -> int:
        first_page = 0 if self._settings.lossless else layout.DEFAULT_PAGE_SIZE
        return first_page + round(len(self.positions) * (self._mean_image_size + _TABLE_BYTES_A_SAMPLE))

    @cached_property
    def _mean_image_size(self) -> float:
        settings, share, sizes = self._settings, self._settings.compress_probability, []
        for index, content in self._probes:
            with contextlib.suppress(SampleError, ValueError), collecting():  # The run itself will report it.
                image = self._image(index, read(content))
                if settings.lossless:
                    sizes.append(float(len(self._field.serialise(image)[1])))
                    continue
                pixels = shrink(np.ascontiguousarray(image), settings.max_resolution, settings.max_short_side)
                sizes.append(share * len(encode_jpeg(pixels, settings.jpeg_quality)) + (1 - share) * pixels.nbytes)
        return float(np.mean(sizes)) if sizes else 0.0

    def _source_signature(self) -> str:
        """Names, sizes, labels and a few images' bytes. No paths or times, so a copy of the source has the same one."""
        samples, state = self._samples, Checksummer()
        state.update(samples.images.names.data)
        for numbers in (self._sizes, samples.labels, samples.chosen):
            state.update(b"" if numbers is None else numbers.astype("<i8").tobytes())
        for name, values in samples.values.items():
            state.update(name.encode() + np.asarray(values.field.to_binary()).tobytes())
            for piece in values.signature():
                state.update(piece)
        for _, content in self._probes:
            with contextlib.suppress(SampleError):
                state.update(read(content))
        return state.hexdigest()
