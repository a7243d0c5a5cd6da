"""Images with masks, boxes and keypoints."""

import cv2
import numpy as np

from ffcv_pipeline.fields import BoxesField, KeypointsField, MaskField, RGBImageField
from tests.support.pictures import write_samples

PAIRS = [(0, 2)]
POINTS = 3  # An instance.


def annotate(image, seed, objects):
    """The image, a mask of ellipses, their boxes with a class, and three points in each with a number."""
    random, (height, width, _) = np.random.default_rng(seed), image.shape
    mask, boxes, points = np.zeros((height, width), np.uint8), np.zeros((objects, 5)), np.zeros((objects, POINTS, 3))
    for number in range(objects):
        (x1, x2), (y1, y2) = np.sort(random.uniform(0, [[width], [height]], (2, 2)))
        cv2.ellipse(mask, (((x1 + x2) / 2, (y1 + y2) / 2), (x2 - x1, y2 - y1), 0), 1 + number % 3, -1)
        boxes[number] = x1, y1, x2, y2, 1 + number % 3
        points[number] = np.column_stack([random.uniform((x1, y1), (x2, y2), (POINTS, 2)), np.arange(POINTS)])
    return image, mask, boxes, points


def fields(*image_arguments):
    return {
        "image": RGBImageField(*image_arguments),
        "mask": MaskField(of="image"),
        "boxes": BoxesField(of="image"),
        "keypoints": KeypointsField(of="image", flip_pairs=PAIRS),
    }


def write_annotated(path, images, *image_arguments):
    samples = [annotate(image, seed, seed % 5) for seed, image in enumerate(images)]
    return write_samples(path, fields(*image_arguments), samples)
