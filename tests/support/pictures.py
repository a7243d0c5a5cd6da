"""Images with the gradients, edges and grain of photographs, and files made of them."""

import cv2
import numpy as np

from ffcv_pipeline.fields import IntField, RGBImageField
from ffcv_pipeline.writer import DatasetWriter


def picture(seed, height, width):
    random = np.random.default_rng(seed)
    coarse = random.uniform(30, 225, (height // 40 + 2, width // 40 + 2, 3)).astype(np.float32)
    image = cv2.resize(coarse, (width, height), interpolation=cv2.INTER_LINEAR)
    for _ in range(6):
        centre = int(random.integers(width)), int(random.integers(height))
        radius = int(random.integers(1, max(height, width) // 4 + 2))
        cv2.circle(image, centre, radius, random.uniform(40, 215, 3).tolist(), -1)
    return (image + random.normal(0, 6, (height, width, 1))).clip(0, 255).astype(np.uint8)


def write_samples(path, fields, samples):
    DatasetWriter(path, fields, num_workers=1).from_indexed_dataset(samples)
    return path


def write_images(path, images, **field_arguments):
    """The fields are `image` and `label`, which is each image's index."""
    fields = {"image": RGBImageField(**field_arguments), "label": IntField()}
    return write_samples(path, fields, [(image, index) for index, image in enumerate(images)])
