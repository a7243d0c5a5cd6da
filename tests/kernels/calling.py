"""JPEGs of every layout that the decoder covers, and calling its kernel as a worker does, without torch."""

import io

import cv2
import numpy as np
from PIL import Image

from ffcv_pipeline.kernels.decode import decode_image
from ffcv_pipeline.kernels.jpeg.indexing import make_index
from ffcv_pipeline.kernels.resize.filters import BILINEAR
from ffcv_pipeline.kernels.sample import CACHE_SIZE, STEP, WORKSPACE

SAMPLINGS = ("444", "422", "440", "420", "grey")


def textured(height, width):
    """Coloured, with detail that grows from the top down, and never so bright or dark that it clips."""
    random = np.random.default_rng(height)
    smooth = cv2.resize(random.uniform(70, 185, (9, 12, 3)), (width, height), interpolation=cv2.INTER_LINEAR)
    return (smooth + random.uniform(-40, 40, smooth.shape) * np.linspace(0, 1, height)[:, None, None]).astype(np.uint8)


def saved(image, *arguments, **options):
    image.save(file := io.BytesIO(), *arguments, **options)
    return file.getvalue()


def jpeg_of(image, sampling="420", quality=90, restart=0, optimise=False):
    options = [cv2.IMWRITE_JPEG_QUALITY, quality, cv2.IMWRITE_JPEG_RST_INTERVAL, restart]
    options += [cv2.IMWRITE_JPEG_OPTIMIZE, int(optimise)]
    if sampling != "grey":
        options += [cv2.IMWRITE_JPEG_SAMPLING_FACTOR, getattr(cv2, f"IMWRITE_JPEG_SAMPLING_FACTOR_{sampling}")]
    return cv2.imencode(".jpg", image[..., 1] if sampling == "grey" else image[..., ::-1], options)[1].tobytes()


def with_index(jpeg):
    width, height = Image.open(io.BytesIO(jpeg)).size
    return jpeg + make_index(jpeg, height, width)


def with_segment(jpeg, marker, body):
    return jpeg[:2] + bytes([0xFF, marker]) + (len(body) + 2).to_bytes(2) + body + jpeg[2:]


def with_orientation(jpeg, tag, endian="<"):
    exif = Image.Exif()
    exif.endian, exif[0x010F], exif[0x0112] = endian, "a camera", tag
    return with_segment(jpeg, 0xE1, exif.tobytes())


class Decoder:
    """A worker's memory, which starts dirty and grows by exactly what the kernel asks for."""

    def __init__(self, *, with_cache=True):
        self.memory = np.resize(np.random.default_rng(0).integers(0, 256, 4099, np.uint8), 1 << 24)
        self.cache, self.workspace = np.zeros(CACHE_SIZE + 64, np.uint8), np.zeros(1, WORKSPACE)
        self.workspace["address"] = self.memory.ctypes.data
        self.workspace["cache"] = self.cache.ctypes.data + -self.cache.ctypes.data % 64 if with_cache else 0

    def views(self, data, size, views, **members):
        """The result and the pixels of each (crop, shape) of one sample. Other members go by name."""
        data = np.frombuffer(data, np.uint8)
        self.workspace["size"] = 0
        while True:
            self.workspace["kept"], self.workspace["can_keep"], done = 0, True, []
            for crop, shape in views:
                done.append(self.run(data, size, crop, shape, **members))
                if done[-1][0] < 0:
                    break
            else:
                return done
            self.workspace["size"] -= done[-1][0]
            assert self.workspace["size"] <= len(self.memory)

    def __call__(self, data, size, crop=None, shape=None, **members):
        crop = crop or (0, 0, *size)
        return self.views(data, size, [(crop, shape or (*crop[2:], 3))], **members)[0]

    def run(self, data, size, crop, shape, **members):
        """One more step for the sample in hand."""
        members = {"interpolation": BILINEAR, **members}
        parameters, step, target = np.zeros(1, decode_image.parameters), np.zeros(1, STEP), np.empty(shape, np.uint8)
        names = ["address", "size", "image_height", "image_width", "top", "left", "height", "width", *members]
        parameters[names] = data.ctypes.data, len(data), *size, *crop, *members.values()
        step["target"], step["parameters"] = (target.ctypes.data, 1, target.size, *shape), parameters.ctypes.data
        return decode_image(step.ctypes.data, 0, self.workspace.ctypes.data), target


def random_crop(random, size):
    sides = random.integers(1, np.add(size, 1))
    return (*random.integers(0, size - sides + 1).tolist(), *sides.tolist())
