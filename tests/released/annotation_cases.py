"""What 0.2.0 added: annotations, text, shards, and more decoders, stages and orders."""

import cv2
import numpy as np
import torch
from torchvision.transforms import v2

from ffcv_pipeline import DatasetWriter, fields
from ffcv_pipeline import transforms as T
from ffcv_pipeline.fields import decoders as D
from ffcv_pipeline.pipeline import PipelineSpec, SampleStage
from ffcv_pipeline.traversal_order import RepeatedAugmentation
from tests.released.batches import SIZE, crop, load, two_epochs
from tests.released.datasets import COUNT, picture


def annotated_sample(n):
    height, width = 30 + n * 7 % 45, 28 + n * 13 % 60
    y, x = np.ogrid[:height, :width]
    boxes = np.array([[1 + k, 2 * k, width - 3 * k - 1, height - k, k] for k in range(n % 4)], float).reshape(-1, 5)
    points = np.array([[3 + n, 4, 2], [width - 4, height - 5, 1], [width // 2, 9, 2]], float)
    return picture(n, height, width), ((y // 6 + x // 11 + n) % 4).astype(np.uint8), boxes, points, f"Echse {'ü' * n}"


def write_annotated(path, write_mode):
    described = {
        "image": fields.RGBImageField(write_mode),
        "mask": fields.MaskField(of="image"),
        "boxes": fields.BoxesField(of="image"),
        "points": fields.KeypointsField(of="image", flip_pairs=[(0, 1)]),
        "text": fields.TextField(),
    }
    writer = DatasetWriter(path, described, 1 << 21, num_workers=1, seed=3, progress=False)
    writer.from_indexed_dataset([annotated_sample(n) for n in range(COUNT)])
    return path


def write_class_folders(root):
    for n in range(COUNT):
        (root / f"class{n % 3}").mkdir(parents=True, exist_ok=True)
        cv2.imwrite(str(root / f"class{n % 3}" / f"{n}.png"), picture(n, 20 + n, 40 - n)[..., ::-1])
    return root


class Darken(SampleStage):
    def draw(self, draws):
        return draws.integers(2, 5)

    @staticmethod
    def apply(source, target, divisor):
        height, width, channels = source.shape
        for y in range(height):
            for x in range(width):
                for channel in range(channels):
                    target[y, x, channel] = source[y, x, channel] // divisor


def _add_noise(image):
    return image // 2 + torch.randint(100, image.shape, dtype=torch.uint8)


def _tensors(stage):
    return {"image": [crop(), T.ToTensor(), T.ToTorchImage(), stage]}


def _followed(*stages):
    return {"image": list(stages), "text": None, "geometry": PipelineSpec("image", D.GeometryDecoder())}


# The file, the pipelines, and arguments of `load`.
_LOADERS = {
    "annotations, crop and flip": ("annotated", lambda: _followed(crop(), T.RandomHorizontalFlip()), {}),
    "annotations, padded crop": ("annotated", lambda: _followed(T.RandomCrop(32, 4), T.RandomVerticalFlip()), {}),
    "annotations, translated": ("annotated", lambda: _followed(crop(), T.RandomTranslate(3)), {}),
    "annotations, letterbox": ("annotated", lambda: _followed(D.ResizeRGBImageDecoder(SIZE, True, fill=9)), {}),
    "annotations, own sizes": ("annotated", lambda: {"text": None}, {"batch_size": 1}),
    "stretched": ("mixed", lambda: {"image": [D.ResizeRGBImageDecoder(SIZE)]}, {}),
    "luma": ("mixed", lambda: {"image": [D.RandomResizedCropRGBImageDecoder(SIZE, channels=1)]}, {}),
    "a sample stage": ("mixed", lambda: {"image": [crop(), Darken()]}, {}),
    "per sample, torchvision": ("mixed", lambda: _tensors(T.PerSample(v2.RandomCrop(8))), {}),
    "per sample, a function": ("mixed", lambda: _tensors(T.PerSample(_add_noise)), {}),
}
CASES = {
    name: lambda files, file=file, pipelines=pipelines, arguments=arguments: two_epochs(
        load(files[file], pipelines(), **arguments)
    )
    for name, (file, pipelines, arguments) in _LOADERS.items()
}
# As in `loader_cases`.
SETTINGS = {
    "repeated augmentation": ("mixed", {"order": RepeatedAugmentation, "order_kwargs": {"repeats": 3}}),
    "shards": ("shards", {}),
    "two files": ("two files", {}),
}
