"""Datasets, fields and an independent parser of the file format, for the tests of writing and reading."""

import struct
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import numpy as np

from ffcv_pipeline import fields as our_fields
from ffcv_pipeline.fields.base import ARG_TYPE
from ffcv_pipeline.pipeline.operation import AllocationQuery, Operation
from ffcv_pipeline.writer import DatasetWriter

PAGE = 1 << 21
ALLOCATION = np.dtype([("sample_id", "<u8"), ("ptr", "<u8"), ("size", "<u8")])


def picture(seed, height=40, width=56):
    """Smooth, colourful and different for each seed."""
    rng = np.random.default_rng(seed)
    y, x = np.mgrid[:height, :width]
    waves = [np.sin(x * rng.uniform(0.03, 0.15) + y * rng.uniform(0.03, 0.15) + rng.uniform(0, 6)) for _ in range(3)]
    return (127 + 100 * np.stack(waves, axis=-1)).astype(np.uint8)


def every_field(module=our_fields, write_mode="raw"):
    import torch

    return {
        "image": module.RGBImageField(write_mode),
        "int": module.IntField(),
        "float": module.FloatField(),
        "bytes": module.BytesField(),
        "json": module.JSONField(),
        "array": module.NDArrayField(np.dtype("float32"), (2, 3)),
        "tensor": module.TorchTensorField(torch.int16, (4,)),
    }


def every_value(i):
    import torch

    array = np.arange(6, dtype=np.float32).reshape(2, 3) + i
    tensor = torch.arange(4, dtype=torch.int16) - i
    return picture(i), i - 3, i / 7, np.arange(1, 2 + i % 9, dtype=np.uint8), {"é": [i] * (i % 4)}, array, tensor


def assert_same_values(actual, expected):
    for ours, theirs in zip(actual, expected, strict=True):
        assert type(ours) is type(theirs)
        if hasattr(theirs, "dtype"):
            np.testing.assert_array_equal(np.asarray(ours), np.asarray(theirs), strict=True)
        else:
            assert ours == theirs


class Lazy:
    """A dataset of `function(i)`, which cannot be pickled if that is a lambda."""

    def __init__(self, length, function):
        self.length, self.function = length, function

    def __len__(self):
        return self.length

    def __getitem__(self, index):
        return self.function(int(index))


class TwoPartDecoder(Operation):
    """Gives the sum of each part's bytes."""

    def declare_state_and_memory(self, previous_state):
        return replace(previous_state, shape=(2,), dtype=np.dtype("i8")), AllocationQuery((2,), np.dtype("i8"))

    def generate_code(self):
        read = self.memory_read

        def decode(sample_ids, sums, metadata, storage_state):
            for place, sample_id in enumerate(sample_ids):
                for part in range(2):
                    sums[place, part] = read(metadata[sample_id]["ptr"][part], storage_state).sum()
            return sums

        return decode


class TwoPartField(our_fields.Field):
    """A custom field that stores a pair of byte strings as two values, and keeps an argument of its own."""

    def __init__(self, tag=0):
        self.tag = tag

    @property
    def metadata_type(self):
        return np.dtype([("flag", "u1"), ("ptr", "<u8", 2), ("size", "<u4", 2)])

    @staticmethod
    def from_binary(binary):
        return TwoPartField(int(binary[0]))

    def to_binary(self):
        arguments = np.zeros(1, ARG_TYPE)[0]
        arguments[0][0] = self.tag
        return arguments

    def encode(self, destination, value, malloc):
        for number, part in enumerate(value):
            pointer, buffer = malloc(len(part))
            buffer[:] = np.frombuffer(part, np.uint8)
            destination["ptr"][0, number], destination["size"][0, number] = pointer, len(part)

    def get_decoder_class(self):
        return TwoPartDecoder


def write(path, fields, samples, *, workers=2, seed=0, **options):
    DatasetWriter(path, fields, PAGE, workers, seed=seed).from_indexed_dataset(samples, **options)
    return path


def stored_allocations(path):
    data = Path(path).read_bytes()
    return np.frombuffer(data, ALLOCATION, offset=struct.unpack_from("<Q", data, 16)[0])


def patch(path, offset, data):
    with open(path, "r+b") as file:
        file.seek(offset)
        file.write(data)


def flip(path, offset):
    patch(path, offset, bytes([Path(path).read_bytes()[offset] ^ 0x55]))


def remove_checksums(path):
    """Make a file of ours pass for one of FFCV's, by wiping the trailer that leads to our block."""
    patch(path, struct.unpack_from("<Q", Path(path).read_bytes(), 16)[0] - 120, bytes(120))
    return path


def run_command(*arguments, **options):
    command = [sys.executable, "-m", "ffcv_pipeline", *map(str, arguments)]
    result = subprocess.run(command, capture_output=True, text=True, check=False, **options)
    assert "Traceback" not in result.stderr
    return result


def wait_until(condition):
    """The tests' own timeout ends a wait that is in vain."""
    while not condition():
        time.sleep(0.02)
