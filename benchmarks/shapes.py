"""Large-scale jitter with a mask for each object beside torchvision v2, and buckets beside a square centre crop."""

import numpy as np
import torch
from PIL import Image
from pycocotools import mask as coco_masks
from torchvision import tv_tensors
from torchvision.io import ImageReadMode, decode_image
from torchvision.transforms import v2

from benchmarks.contenders import spread_over
from benchmarks.data import WORKERS
from benchmarks.rounds import COMPARISON, alternate, compare, epoch_rate, header, steady_rate
from ffcv_pipeline import Loader
from ffcv_pipeline.fields.decoders import BucketRGBImageDecoder, CenterCropRGBImageDecoder
from ffcv_pipeline.loader import OrderOption
from ffcv_pipeline.presets import detection_loader
from ffcv_pipeline.transforms import ToTensor
from tests.support.objects import boxes_of, outlines, write_objects

SIDE, OBJECTS, PHOTOS, DETECTION_BATCH = 640, 7, 250, 8  # COCO has about seven objects in an image.
BUCKET_SIDE, BUCKET_BATCH, BUCKET_EPOCH = 512, 32, 8000


class Objects(torch.utils.data.Dataset):
    """JPEGs on disk. The masks are run lengths in memory, which pycocotools decodes faster than polygons."""

    def __init__(self, photos, sizes):
        shapes = [outlines(seed, *size, OBJECTS) for seed, size in enumerate(sizes)]
        self.photos, self.boxes = photos, [torch.tensor(boxes_of(one), dtype=torch.float32) for one in shapes]
        self.runs = [
            coco_masks.frPyObjects(one.reshape(OBJECTS, -1).tolist(), *size)
            for one, size in zip(shapes, sizes, strict=True)
        ]
        crop = v2.RandomCrop(SIDE, pad_if_needed=True, fill={tv_tensors.Image: (123, 117, 104), "others": 0})
        ending = [v2.SanitizeBoundingBoxes(), v2.ToDtype(torch.float32, scale=True), v2.ToPureTensor()]
        self.transform = v2.Compose([v2.ScaleJitter((SIDE, SIDE)), crop, v2.RandomHorizontalFlip(), *ending])

    def __getitem__(self, index):
        image, rows = tv_tensors.Image(decode_image(str(self.photos[index]), ImageReadMode.RGB)), self.boxes[index]
        boxes = tv_tensors.BoundingBoxes(rows[:, :4], format="XYXY", canvas_size=image.shape[1:])
        masks = tv_tensors.Mask(np.ascontiguousarray(coco_masks.decode(self.runs[index]).transpose(2, 0, 1)))
        return self.transform(image, {"boxes": boxes, "labels": rows[:, 4].long(), "masks": masks})


def as_lists(samples):
    return tuple(zip(*samples, strict=True))


def run(data, rounds):
    header(*COMPARISON)
    every = sorted(path for path in data.jpeg_folder().rglob("*") if path.is_file())
    photos = [every[index] for index in spread_over(len(every), PHOTOS)]
    images = [np.asarray(Image.open(photo).convert("RGB")) for photo in photos]
    path = write_objects(data.work / "objects.ffcv", images, [OBJECTS] * PHOTOS, "jpg")
    settings = {"recipe": "lsj", "annotations": "boxes,instances", "num_workers": WORKERS}
    ours = detection_loader(path, True, DETECTION_BATCH, SIDE, "cpu", indices=spread_over(PHOTOS, 3000), **settings)
    peer = torch.utils.data.DataLoader(
        Objects(photos, [image.shape[:2] for image in images]),
        DETECTION_BATCH,
        sampler=spread_over(PHOTOS, 400),
        num_workers=WORKERS,
        collate_fn=as_lists,
        persistent_workers=True,
    )
    rates = alternate({"ours": steady_rate(ours), "torchvision": epoch_rate(peer, untimed=2)}, rounds)
    compare(f"large-scale jitter at {SIDE} px, {OBJECTS} masks", rates, "torchvision")

    def rate_of(decoder):
        pipelines = {"image": [decoder, ToTensor()]}
        loader = Loader(data.file("ours", 1), BUCKET_BATCH, WORKERS, order=OrderOption.RANDOM, pipelines=pipelines)
        loader.indices = spread_over(len(loader.reader), BUCKET_EPOCH)
        return steady_rate(loader)

    decoders = {
        "ours": BucketRGBImageDecoder(BUCKET_SIDE**2),
        "a square centre crop": CenterCropRGBImageDecoder(BUCKET_SIDE, 1),
    }
    rates = alternate({name: rate_of(decoder) for name, decoder in decoders.items()}, rounds)
    compare(f"buckets of {BUCKET_SIDE} x {BUCKET_SIDE} px", rates, "a square centre crop")
