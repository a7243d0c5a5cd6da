"""Files whose JPEGs the tests choose byte for byte, and loading them with chosen crops."""

import cv2
import numpy as np

from ffcv_pipeline import Loader
from ffcv_pipeline.fields import RGBImageField
from ffcv_pipeline.fields.rgb_image import ResizedCropRGBImageDecoder
from tests.support.pictures import write_samples


def encode(image, quality=90, restart=1, *options):
    options = [cv2.IMWRITE_JPEG_QUALITY, quality, cv2.IMWRITE_JPEG_RST_INTERVAL, restart, *options]
    return cv2.imencode(".jpg", image[..., ::-1], options)[1]


def decode(jpeg):
    return cv2.imdecode(np.frombuffer(jpeg, np.uint8), cv2.IMREAD_COLOR)[..., ::-1]


class GivenJpeg(RGBImageField):
    """Stores (bytes, height, width) as they are."""

    def encode(self, destination, value, malloc):
        data, destination["height"], destination["width"] = value
        destination["mode"] = 0
        destination["data_ptr"], buffer = malloc(len(data))
        buffer[:] = np.frombuffer(data, np.uint8)


def write_jpegs(path, jpegs):
    """Load the result with `custom_fields=AS_IMAGES`."""
    return write_samples(path, {"image": GivenJpeg()}, [(jpeg,) for jpeg in jpegs])


AS_IMAGES = {"image": RGBImageField}


def _crop_given_as_scale(height, width, scale, ratio):
    return scale[0], scale[1], scale[2], scale[3]


class FixedCrop(ResizedCropRGBImageDecoder):
    """Assign (top, left, height, width) to `scale`."""

    scale = (0, 0, 1, 1)

    @property
    def get_crop_generator(self):
        return _crop_given_as_scale


def load_images(path, *stages, **arguments):
    """Every image of the file, as one array."""
    arguments = {"custom_fields": AS_IMAGES, "drop_last": False, "num_workers": 2, **arguments}
    loader = Loader(path, 16, pipelines={"image": list(stages), "label": None}, **arguments)
    return np.concatenate([images for (images,) in loader])


def resized_by_opencv(image, crop, size):
    top, left, height, width = crop
    both_shrink = height >= size[0] and width >= size[1]
    filter_ = cv2.INTER_AREA if both_shrink else cv2.INTER_LINEAR
    return cv2.resize(image[top : top + height, left : left + width], size[::-1], interpolation=filter_)


def psnr(first, second):
    return cv2.PSNR(np.ascontiguousarray(first), np.ascontiguousarray(second))
