"""Feeds the image kernel damaged JPEGs: `NUMBA_BOUNDSCHECK=1 python -m tests.kernels.fuzz_jpeg CASES [SEED]`.

With that variable a stray access aborts the process. Prints how often each result came, and a digest of the pixels.
"""

import json
import sys
from collections import Counter

import numpy as np
import xxhash

from ffcv_pipeline.kernels.jpeg.indexing import make_index
from ffcv_pipeline.kernels.jpeg.sizes import read_sizes
from ffcv_pipeline.kernels.sample import DONE
from tests.kernels.calling import SAMPLINGS, Decoder, jpeg_of, random_crop, with_index, with_orientation
from tests.support.pictures import picture

SIZES = [(5, 5), (16, 16), (23, 41), (64, 48), (9, 130), (120, 150)]  # The last takes a scan several windows.


def seeds(sizes=SIZES, samplings=SAMPLINGS):
    for index, size in enumerate(sizes):
        noise = np.random.default_rng(index).integers(0, 256, (*size, 3), np.uint8)
        for image, quality in [(picture(index, *size), 90), (noise, 100), (noise, 5)]:
            for sampling in samplings:
                jpegs = [jpeg_of(image, sampling, quality, *options) for options in [(1, 0), (0, 0), (3, 1), (0, 1)]]
                for jpeg in (*jpegs[:3], with_orientation(jpegs[3], 6), with_index(jpegs[3])):
                    yield np.frombuffer(jpeg, np.uint8), size, False
        yield noise.ravel(), size, True


def damage(jpeg, random):
    header = jpeg.tobytes().index(b"\xff\xda")
    scan = header + 2 + int(jpeg[header + 3])
    jpeg, at = jpeg.copy(), int(random.integers(scan, len(jpeg)))
    count = int(random.integers(1, 6))
    match random.integers(11):
        case 0:
            jpeg[random.integers(0, scan, count)] = random.integers(0, 256, count)
        case 1:
            jpeg[random.integers(0, scan, count)] ^= 1 << random.integers(0, 8, count, np.uint8)
        case 2:
            jpeg[random.integers(scan, len(jpeg), count)] = random.integers(0, 256, count)
        case 3:
            return jpeg[: random.integers(len(jpeg))].copy()
        case 4:
            jpeg[at : at + random.integers(1, 400)] = random.choice([0, 0xFF, 0xFE])
        case 5:
            return np.insert(jpeg, at, np.tile([0xFF, random.choice([0, 0xD0, 0xD9])], random.integers(1, 200)))
        case 6:
            jpeg[scan:-2] = random.integers(0, 255, len(jpeg) - scan - 2)
        case 7:  # Valid tables that give every code the longest value, or no end of block.
            symbols = jpeg.tobytes().rindex(b"\xff\xc4", 0, header) + 21
            jpeg[symbols:header] = random.choice([0x0B, 0x0F, 0xF0, 0xFB])
        case 8:  # The index, if there is one.
            jpeg[-random.integers(1, len(jpeg) // 20, count)] = random.integers(0, 256, count)
    return jpeg


def main(cases, seed=0, sizes=SIZES, samplings=SAMPLINGS):
    random, originals = np.random.default_rng(seed), list(seeds(sizes, samplings))
    worker, fresh = Decoder(), Decoder(with_cache=False)
    results, digest = Counter(), xxhash.xxh3_64()
    for _ in range(cases):
        data, size, is_raw = originals[random.integers(len(originals))]
        data = data if is_raw else damage(data, random)
        tag = 0 if is_raw or random.random() < 0.7 else random.integers(1, 9)
        upright, channels = size[::-1] if tag >= 5 else size, 3 if is_raw else random.choice([1, 3, 3])
        crops = [random_crop(random, upright) if random.random() < 0.7 else (0, 0, *upright) for _ in range(2)]
        views = [(crop, (*random.integers(1, 50, 2), channels)) for crop in crops]
        members = dict(zip(["interpolation", "mirror", "allows_excess"], random.integers((3, 2, 2)), strict=True))
        members.update(is_raw=is_raw, orientation=tag)
        decoded = worker.views(data, upright, views, **members)
        for result, pixels in decoded:
            results[result] += 1
            digest.update(pixels if result == DONE else b"")
        # Neither a shared scan nor an earlier JPEG's tables change anything.
        result, pixels = fresh(data, upright, *views[1], **members)
        assert result == decoded[1][0] and (result != DONE or np.array_equal(pixels, decoded[1][1]))
        digest.update(read_sizes([data.ctypes.data], [len(data)]))
        if (index := make_index(data.tobytes(), *size)) is not None:  # What the writer accepts must load.
            indexed = worker(data.tobytes() + index, upright, *views[1], **{**members, "allows_excess": 1})
            assert indexed[0] == DONE and (
                result != DONE or not index or is_indexed(data) or (indexed[1] == pixels).all()
            )
    print(json.dumps({"results": results, "pixels": digest.hexdigest()}))


def is_indexed(data):
    """Damage to the predictions in an index changes pixels, and only the file's checksums can tell."""
    return data[-8:].tobytes() == b"FFCVMCU1"


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
