"""Pictures of objects with boxes, outlines and keypoints, as samples and as a dataset in COCO's format."""

import json

import cv2
import numpy as np
from pycocotools import mask as coco_masks

from ffcv_pipeline.fields import BoxesField, InstanceMasksField, KeypointsField, RGBImageField
from tests.support.pictures import picture, write_samples

CATEGORIES = (3, 17, 90)
COLOURS = ((250, 20, 20), (20, 250, 20), (20, 20, 250))


def outlines(seed, height, width, count):
    """Twelve corners for each ellipse."""
    random, turns = np.random.default_rng(seed), np.linspace(0, 2 * np.pi, 12, endpoint=False)
    radii = random.uniform(0.12, 0.25, (count, 1, 2)) * (width, height)
    centres = random.uniform(radii, (width, height) - radii)
    return centres + radii * np.column_stack([np.cos(turns), np.sin(turns)])


def masks_of(shapes, height, width):
    if not len(shapes):
        return np.zeros((0, height, width), np.uint8)
    runs = coco_masks.frPyObjects([shape.ravel().tolist() for shape in shapes], height, width)
    return coco_masks.decode(runs).transpose(2, 0, 1)


def boxes_of(shapes):
    """With labels from 1."""
    return np.column_stack([shapes.min(axis=1), shapes.max(axis=1), 1 + np.arange(len(shapes)) % 3])


def keypoints_of(shapes):
    """The middle, and a point to its left and to its right."""
    middles = shapes.mean(axis=1, keepdims=True)
    points = np.concatenate([middles, (middles + shapes[:, [6, 0]]) / 2], axis=1)
    return np.concatenate([points, np.full((len(shapes), 3, 1), 2)], axis=2)


def write_objects(path, images, counts, *image_arguments):
    samples = []
    for seed, (image, count) in enumerate(zip(images, counts, strict=True)):
        shapes = outlines(seed, *image.shape[:2], count)
        samples.append((image, boxes_of(shapes), masks_of(shapes, *image.shape[:2]), keypoints_of(shapes)))
    fields = {"image": RGBImageField(*image_arguments), "boxes": BoxesField(), "instances": InstanceMasksField()}
    return write_samples(path, fields | {"keypoints": KeypointsField("image", [(1, 2)], 3)}, samples)


def write_coco(root, sizes, split="val2017"):
    """Image n has n % 4 objects. Returns the path of the JSON."""
    (root / split).mkdir(parents=True)
    images, annotations = [], []
    for number, (height, width) in enumerate(sizes):
        key, image, shapes = (
            1000 - 7 * number,
            picture(number, height, width),
            outlines(number, height, width, number % 4),
        )
        for shape, (x1, y1, x2, y2, label), points in zip(shapes, boxes_of(shapes), keypoints_of(shapes), strict=True):
            cv2.fillPoly(image, [shape.round().astype(np.int32)], COLOURS[int(label) - 1])
            annotations.append(
                {"id": len(annotations) + 1, "image_id": key, "category_id": CATEGORIES[int(label) - 1], "iscrowd": 0}
                | {"bbox": [x1, y1, x2 - x1, y2 - y1], "area": cv2.contourArea(shape.astype(np.float32))}
                | {"segmentation": [shape.ravel().tolist()], "keypoints": points.ravel().tolist(), "num_keypoints": 3}
            )
        cv2.imwrite(str(root / split / f"{key}.jpg"), image[..., ::-1])
        images.append({"id": key, "file_name": f"{key}.jpg", "height": height, "width": width})
    categories = [
        {"id": key, "name": f"class {key}", "keypoints": ["nose", "left_ear", "right_ear"]} for key in CATEGORIES
    ]
    (root / "annotations").mkdir(exist_ok=True)
    path = root / "annotations" / f"instances_{split}.json"
    path.write_text(json.dumps({"info": {}, "images": images, "annotations": annotations, "categories": categories}))
    return path
