"""Tiny datasets laid out as COCO and Pascal VOC are."""

import io
import json

import numpy as np
from PIL import ExifTags, Image, ImageOps
from pycocotools import mask as coco_masks

from tests.sources.layouts import put
from tests.writer.helpers import picture

HEIGHT, WIDTH = 40, 56
BLOBS = np.asfortranarray(picture(3)[:, :, 0] > 200, np.uint8)


def png(pixels, orientation=None, palette=False):
    image, exif, data = Image.fromarray(pixels), Image.Exif(), io.BytesIO()
    if palette:
        image.putpalette(np.random.default_rng(0).bytes(768))
    if orientation:
        exif[ExifTags.Base.Orientation] = orientation
    image.save(data, "PNG", exif=exif)
    return data.getvalue()


def annotations():
    runs = coco_masks.encode(BLOBS)
    objects = [
        (7, 90, [10, 10, 4, 6], [[10, 10, 14, 10, 14, 16, 10, 16]], {}),
        (
            7,
            1,
            [4, 2, 30, 30.5],
            [[4, 2, 34, 2, 20, 32.5], [40, 5, 50, 5, 50, 9]],
            {"keypoints": [9, 8, 2, 0, 0, 0, 5, 6, 1]},
        ),
        (3, 1, [0, 0, 56, 40], {"size": [HEIGHT, WIDTH], "counts": [100, 50, HEIGHT * WIDTH - 150]}, {"iscrowd": 1}),
        (4, 18, [1, 2, 3, 4], runs | {"counts": runs["counts"].decode()}, {}),
    ]
    return {
        "images": [{"id": key, "file_name": f"{key}.png", "height": HEIGHT, "width": WIDTH} for key in (7, 3, 4, 5)],
        "categories": [
            {"id": 90, "name": "tie"},
            {"id": 1, "name": "person", "keypoints": ["nose", "left_eye", "right_eye"]},
            {"id": 18, "name": "dog"},
            {"id": 0, "name": "_background_"},
        ],
        "annotations": [
            {"id": key, "image_id": image, "category_id": category, "bbox": box, "segmentation": shape} | more
            for key, (image, category, box, shape, more) in enumerate(objects)
        ],
    }


def coco(root):
    for key in (7, 3, 4, 5):
        put(root / f"val2017/{key}.png", png(picture(key)))
    put(root / "annotations/captions_val2017.json", '{"images": [], "annotations": []}')
    return put(root / "annotations/instances_val2017.json", json.dumps(annotations()))


def ids(number):
    return picture(number)[:, :, 1] // 32


def voc(root):
    for number in range(4):
        put(root / f"JPEGImages/{number}.jpg", png(picture(number)))
    for number in range(3):
        put(root / f"SegmentationClass/{number}.png", png(ids(number), palette=True))
        put(root / f"SegmentationObject/{number}.png", png(ids(9)))
    for split, lines in {"train": "2\r\n0\r\n", "val": "1\n", "trainval": "0\n1\n2\n", "test": "3"}.items():
        put(root / f"ImageSets/Segmentation/{split}.txt", lines)
    return root


def voc_xml(objects, size=(HEIGHT, WIDTH), head=""):
    """`objects` are a name, four corners and any further XML. The first corner of object n is on line 4 + 6 n."""
    lines = [f"<annotation>{head}", f"<size><width>{size[1]}</width><height>{size[0]}</height></size>"]
    for name, corners, *more in objects:
        lines.append(f"<object><name>{name}</name>{''.join(more)}<bndbox>")
        lines += [
            f"<{tag}>{value}</{tag}>" for tag, value in zip(("xmin", "ymin", "xmax", "ymax"), corners, strict=True)
        ]
        lines.append("</bndbox></object>")
    return "\n".join([*lines, "</annotation>"])


def upright(data):
    return np.asarray(ImageOps.exif_transpose(Image.open(io.BytesIO(data))))
