"""Feeds the image kernel damaged JPEGs: `NUMBA_BOUNDSCHECK=1 python -m tests.kernels.fuzz_jpeg CASES [SEED]`.

With that variable a stray access aborts the process. Prints how often each result came, and a digest of the pixels.
"""

import json
import sys
from collections import Counter

import cv2
import numpy as np
import xxhash

from ffcv_pipeline.kernels.decode import decode_image
from ffcv_pipeline.kernels.sample import DONE, STEP, WORKSPACE
from tests.support.pictures import picture
from tests.support.stored import encode

SIZES = [(5, 5), (16, 16), (23, 41), (64, 48), (9, 130)]


def seeds(sizes=SIZES):
    for index, size in enumerate(sizes):
        noise = np.random.default_rng(index).integers(0, 256, (*size, 3), np.uint8)
        for image, quality in [(picture(index, *size), 90), (noise, 100), (noise, 5)]:
            for restart, optimise in [(1, 0), (0, 0), (3, 1)]:
                yield encode(image, quality, restart, cv2.IMWRITE_JPEG_OPTIMIZE, optimise), size, False
        yield noise.ravel(), size, True


def damage(jpeg, random):
    scan = jpeg.tobytes().index(b"\xff\xda") + 14
    jpeg, at = jpeg.copy(), int(random.integers(scan, len(jpeg)))
    count = int(random.integers(1, 6))
    match random.integers(9):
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
            symbols = jpeg.tobytes().rindex(b"\xff\xc4", 0, random.integers(scan - 30, scan)) + 21
            jpeg[symbols : scan - 14] = random.choice([0x0B, 0x0F, 0xF0, 0xFB])
    return jpeg


def main(cases, seed=0, sizes=SIZES):
    random, originals = np.random.default_rng(seed), list(seeds(sizes))
    parameters, step, workspace = np.zeros(1, decode_image.parameters), np.zeros(1, STEP), np.zeros(1, WORKSPACE)
    memory = random.integers(0, 256, 1 << 22, np.uint8)
    results, digest = Counter(), xxhash.xxh3_64()
    for _ in range(cases):
        data, size, is_raw = originals[random.integers(len(originals))]
        data = data if is_raw else damage(data, random)
        sides = random.integers(1, np.add(size, 1)) if random.random() < 0.7 else np.array(size)
        corner = random.integers(0, size - sides + 1)
        parameters[0] = data.ctypes.data, len(data), is_raw, *size, *corner, *sides, *random.integers((3, 2))
        target = np.empty((*random.integers(1, 50, 2), 3), np.uint8)
        step["target"], step["parameters"] = (target.ctypes.data, 1, target.size, *target.shape), parameters.ctypes.data
        workspace[0] = memory.ctypes.data, 0, 0
        while (result := decode_image(step.ctypes.data, 0, workspace.ctypes.data)) < 0:
            workspace["size"] -= result  # Exactly what it asks for, so that asking for too little shows.
            assert workspace["size"] <= len(memory)
        results[result] += 1
        if result == DONE:
            digest.update(target)
    print(json.dumps({"results": results, "pixels": digest.hexdigest()}))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
