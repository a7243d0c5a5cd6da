"""The samples of the stored files. They come from integer arithmetic alone, so they are the same everywhere."""

import hashlib
import lzma
from dataclasses import replace

import numpy as np
import torch

from ffcv_pipeline import DatasetWriter, fields
from ffcv_pipeline.fields.base import ARG_TYPE
from ffcv_pipeline.pipeline import AllocationQuery, Operation

COUNT = 23
CLASS_NAMES = ["cat", "dog", "grüne Echse", "fox", "owl"]


def picture(number, height, width):
    """Slopes, a few edges and some grain."""
    y, x, channel = np.ogrid[:height, :width, :3]
    slopes = abs((number * 37 + y * (2 + channel) + x * (5 - 2 * channel) + channel * 60) % 320 - 160)
    squares = (y // (7 + number % 5) + x // (9 + number % 4)) % 2 * 45
    return (20 + slopes + squares + (y * y * 7 + x * x * 13 + x * y) % 11).astype(np.uint8)


class TextDecoder(Operation):
    def declare_state_and_memory(self, state):
        shape = (int(self.metadata["length"].max()),)
        return replace(state, shape=shape, dtype=np.dtype(np.uint8)), AllocationQuery(shape, np.uint8)

    def generate_code(self):
        read = self.memory_read

        def decode(ids, memory, metadata, storage_state):
            for slot in range(len(ids)):
                data = read(metadata[ids[slot]]["where"], storage_state)
                for i in range(memory.shape[1]):
                    memory[slot, i] = data[i] if i < len(data) else 32
            return memory

        return decode


class TextField(fields.Field):
    metadata_type = np.dtype([("length", "<u4"), ("where", "<u8")])

    @staticmethod
    def from_binary(binary):
        return TextField()

    def to_binary(self):
        return np.zeros(1, ARG_TYPE)[0]

    def encode(self, destination, value, malloc):
        destination["where"], buffer = malloc(len(value))
        destination["length"], buffer[:] = len(value), list(value.encode())

    def get_decoder_class(self):
        return TextDecoder


def _images(write_mode, size):
    described = {"image": fields.RGBImageField(write_mode), "label": fields.IntField()}
    return described, [(picture(n, *size(n)), n % 5) for n in range(COUNT)]


def _varied(n):
    return 20 + n * 7 % 45, 18 + n * 13 % 60


def _pages():
    """Many pages, and so many of the runs that the quasi-random order shuffles. The label stands first."""
    described = {"label": fields.IntField(), "image": fields.RGBImageField("raw")}
    return described, [(n % 5, np.full((200 + n, 256, 3), n * 5, np.uint8)) for n in range(48)]


def _values():
    described = {
        "int": fields.IntField(),
        "float": fields.FloatField(),
        "bytes": fields.BytesField(),
        "json": fields.JSONField(),
        "floats": fields.NDArrayField(np.dtype("<f4"), (9, 11, 3)),
        "grey": fields.NDArrayField(np.dtype("u1"), (9, 11, 1)),
        "tensor": fields.TorchTensorField(torch.int16, (2, 3)),
    }
    return described, [
        (
            (n - 3) * 10**11,
            n / 7,
            np.arange(n + 1, dtype=np.uint8),
            {"n": n, "name": "é" * (n % 3)},
            picture(n, 9, 11).astype(np.float32) + 0.25,
            picture(n, 9, 11)[..., :1].copy(),
            torch.arange(6, dtype=torch.int16).reshape(2, 3) - n,
        )
        for n in range(COUNT)
    ]


# Each gives the fields and the samples.
DATASETS = {
    "mixed": lambda: _images("proportion", _varied),
    "jpeg": lambda: _images("jpg", lambda n: (24, 35)),
    "raw": lambda: _images("raw", _varied),
    "fixed": lambda: _images("raw", lambda n: (14, 19)),
    "pages": _pages,
    "values": _values,
    "custom": lambda: ({"n": fields.IntField(), "text": TextField()}, [(n, f"word{n**3}") for n in range(COUNT)]),
}
# A JPEG's bytes depend on the version of OpenCV, so only the others are pinned as the writer's output.
WITHOUT_JPEGS = [name for name in DATASETS if name not in ("mixed", "jpeg")]


def write(name, path, **arguments):
    described, samples = DATASETS[name]()
    class_names = CLASS_NAMES if name == "mixed" else None
    writer = DatasetWriter(path, described, 1 << 21, num_workers=1, seed=3, class_names=class_names, progress=False)
    writer.from_indexed_dataset(samples, **arguments)
    return path


def written_digests(name, folder):
    """Of the file with all samples in order, and of one with a shuffled choice of them."""
    choices = {"whole": {}, "shuffled": {"indices": range(1, 20, 2), "shuffle_indices": True}}
    paths = {how: write(name, folder / f"{name}_{how}.ffcv", **arguments) for how, arguments in choices.items()}
    return {how: hashlib.sha256(path.read_bytes()).hexdigest() for how, path in paths.items()}


def unpack(release, folder):
    """The files of the release and of those before it, by name. A list of files is one dataset."""
    paths = {}
    for earlier in sorted(path for path in release.parent.glob("[0-9]*") if path.name <= release.name):
        for packed in earlier.glob("*.ffcv.xz"):
            path = paths[packed.name.removesuffix(".ffcv.xz")] = folder / packed.stem
            path.write_bytes(lzma.decompress(packed.read_bytes()))
    if "shard0" in paths:
        paths |= {"shards": [paths["shard1"], paths["shard0"]], "two files": [paths["jpeg"], paths["raw"]]}
    return paths
