"""Whatever is done to a file, it is either refused with a DatasetError or safe for the kernels to read.

FUZZ_CASES sets the number of cases and FUZZ_SEED the seed. The parser is NumPy, so its bounds checks are always on.
"""

import os
import random
import struct
from collections import Counter

import numpy as np
import pytest
import xxhash

from ffcv_pipeline.errors import DatasetError
from ffcv_pipeline.fields import BytesField, IntField, JSONField, NDArrayField, RGBImageField
from ffcv_pipeline.reader import Reader
from tests.writer.helpers import PAGE, picture, remove_checksums, write

CASES = int(os.environ.get("FUZZ_CASES", "4500"))
SEED = int(os.environ.get("FUZZ_SEED", "0"))
FIELDS = {
    "image": RGBImageField("proportion"),
    "label": IntField(),
    "array": NDArrayField("f4", (2, 2)),
    "blob": BytesField(),
    "json": JSONField(),
}
SAMPLES = [(picture(i, 8, 9), i, np.eye(2), b"x" * i, [i]) for i in range(6)]
METADATA, ROW, TRAILER = 24 + 1041 * len(FIELDS), 64, 120
TYPE_TEXTS = [
    b'[["", "|O"]]',
    b'[["a", "<f4", [4]]]',
    b"[" * 700,
    b'"<U0"',
    b'[["a", "<i1", [-1]]]',
    b'"|V16"',
    b"null",
]


class Mutator:
    """Changes the few bytes that a case needs and puts them back, since most of the file is padding."""

    def __init__(self, path, rng):
        self.original, self.rng = path.read_bytes(), rng
        self.fd = os.open(path, os.O_RDWR)
        self.table = struct.unpack_from("<Q", self.original, 16)[0]
        size, arguments = len(self.original), 24 + 2 * 1041 + 17
        self.type_text = arguments + 256
        self.regions = [
            (0, 24),
            *((24 + 1041 * number, 24 + 1041 * number + 8) for number in range(len(FIELDS))),
            (arguments, arguments + 24),
            (self.type_text, self.type_text + 24),
            *[(METADATA, METADATA + ROW * len(SAMPLES))] * 4,
            (PAGE, self.table),
            (self.table - TRAILER - 200, self.table - TRAILER),
            (self.table - TRAILER, self.table - 64),
            *[(self.table, size)] * 3,
        ]
        self.numbers = [
            0,
            1,
            2,
            255,
            65535,
            PAGE - 1,
            PAGE,
            self.table,
            size,
            2**31,
            2**32,
            2**63 - 1,
            2**63,
            2**64 - 1,
        ]

    def mutate(self):
        rng = self.rng
        start, end = rng.choice(self.regions)
        offset = rng.randrange(start, end)
        aligned = offset - (offset - start) % 8
        old = int.from_bytes(self.original[aligned : aligned + 8], "little")
        kind = rng.random()
        if kind < 0.3:
            os.pwrite(self.fd, bytes([self.original[offset] ^ 1 << rng.randrange(8)]), offset)
        elif kind < 0.45:
            os.pwrite(self.fd, rng.randbytes(rng.randint(1, 16)), offset)
        elif kind < 0.65:
            os.pwrite(self.fd, struct.pack("<Q", rng.choice(self.numbers)), rng.choice([offset, aligned]))
        elif kind < 0.8:
            os.pwrite(self.fd, struct.pack("<Q", (old + rng.choice([-24, -8, -1, 1, 8, 24])) % 2**64), aligned)
        elif kind < 0.92:
            source = rng.randrange(start, end) // 8 * 8 + start % 8
            os.pwrite(self.fd, self.original[source : source + rng.choice([8, 24, ROW])], aligned)
        elif kind < 0.95:
            text = rng.choice(TYPE_TEXTS)
            os.pwrite(self.fd, struct.pack("<Q", len(text)) + text, self.type_text)
        else:
            os.ftruncate(self.fd, rng.choice([offset, len(self.original) + rng.choice([-24, 1, 24])]))

    def reseal(self):
        """Make the checksums of the tables fit the damage, as a faulty writer would."""
        trailer = bytearray(os.pread(self.fd, TRAILER, self.table - TRAILER).ljust(TRAILER))
        description_size = struct.unpack_from("<Q", self.original, self.table - TRAILER + 40)[0]
        parts = {
            48: (METADATA, 0),
            56: (ROW * len(SAMPLES), METADATA),
            64: (1 << 16, self.table),
            88: (description_size, self.table - TRAILER - description_size),
        }
        for place, extent in parts.items():
            struct.pack_into("<Q", trailer, place, xxhash.xxh3_64_intdigest(os.pread(self.fd, *extent)))
        struct.pack_into("<Q", trailer, 96, xxhash.xxh3_64_intdigest(bytes(trailer[:96])))
        os.pwrite(self.fd, trailer, self.table - TRAILER)

    def restore(self):
        os.ftruncate(self.fd, len(self.original))
        os.pwrite(self.fd, self.original[: METADATA + 1024], 0)
        os.pwrite(self.fd, self.original[PAGE:], PAGE)


def assert_safe_for_kernels(reader, file_size):
    """What the loader relies on, checked the slow way in Python's unbounded integers."""
    values, end = {}, 0
    for sample_id, pointer, size in reader.alloc_table.tolist():
        assert end <= pointer <= pointer + size <= file_size
        assert sample_id < len(reader)
        values[pointer], end = (sample_id, size), pointer + max(size, 1)
    for number, field in enumerate(reader.handlers.values()):
        for sample_id, row in enumerate(reader.metadata[f"f{number}"].tolist()):
            if isinstance(field, RGBImageField):
                mode, width, height, pointer = row
                assert width * height > 0
                assert values[pointer][0] == sample_id
                assert values[pointer][1] > 0 if mode == 0 else (mode, values[pointer][1]) == (1, width * height * 3)
            elif isinstance(field, NDArrayField):
                assert not field.dtype.hasobject
                assert values[row] == (sample_id, np.empty(field.shape, field.dtype).nbytes)
            elif isinstance(field, BytesField):
                assert values[row[0]] == (sample_id, row[1]) if row[1] else row[0] <= file_size


@pytest.mark.timeout(600 + CASES // 100)
@pytest.mark.parametrize("checksums", ["intact", "resealed", "none"])
def test_fuzzed_files(tmp_path, checksums):
    path = write(tmp_path / "a.ffcv", FIELDS, SAMPLES)
    truth = [repr(sample) for sample in Reader(path)]
    rng = random.Random(f"{SEED} {checksums}")
    mutator, outcomes = Mutator(remove_checksums(path) if checksums == "none" else path, rng), Counter()
    for case in range(-(-CASES // 3)):
        for _ in range(rng.choice([1, 1, 1, 2, 4])):
            mutator.mutate()
        if checksums == "resealed":
            mutator.reseal()
        try:
            reader = Reader(path)
            outcomes["opened"] += 1
            assert_safe_for_kernels(reader, path.stat().st_size)
            assert len(reader.extents[0]) == len(reader)
            assert reader.fingerprint
            reader.dataset.storage.parts[0].check_unread_tables()
            index = rng.randrange(len(reader))
            reader.dataset.storage.parts[0].describe_sample(index)
            sample = reader[index]
            assert checksums != "intact" or repr(sample) == truth[index]
        except DatasetError:
            outcomes["refused"] += 1
        except Exception as error:
            error.add_note(f"case {case} of seed {SEED}")
            raise
        mutator.restore()
    os.close(mutator.fd)
    assert path.read_bytes() == mutator.original
    assert min(outcomes["opened"], outcomes["refused"]) > CASES // 200
