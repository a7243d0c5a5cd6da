"""Masks and boxes that follow a crop to 224 px and a flip, beside the image alone and beside torchvision v2."""

import cv2
import numpy as np
import torch
from PIL import Image
from torchvision import tv_tensors
from torchvision.io import ImageReadMode, decode_image
from torchvision.transforms import v2

from benchmarks.contenders import BATCH, EPOCH, Library, crop_and_flip, spread_over
from benchmarks.data import WORKERS
from benchmarks.rounds import COMPARISON, alternate, compare, epoch_rate, header, steady_rate
from tests.support.annotated import annotate, fields
from tests.support.pictures import write_samples

SIDE, OBJECTS, PHOTOS, PEER_BATCH = 224, 7, 1000, 64  # COCO has about seven objects in an image.


class Annotated(torch.utils.data.Dataset):
    """JPEGs on disk, with masks as PNGs or boxes in memory."""

    def __init__(self, photos, masks=None, boxes=None):
        self.photos, self.masks, self.boxes = photos, masks, boxes
        self.transform = v2.Compose(crop_and_flip(SIDE))

    def __getitem__(self, index):
        image = tv_tensors.Image(decode_image(str(self.photos[index]), ImageReadMode.RGB))
        if self.masks:
            return self.transform(image, tv_tensors.Mask(decode_image(str(self.masks[index]))))
        boxes = tv_tensors.BoundingBoxes(self.boxes[index], format="XYXY", canvas_size=image.shape[1:])
        return self.transform(image, boxes)


def run(data, rounds):
    every = sorted(path for path in data.jpeg_folder().rglob("*") if path.is_file())
    photos = [every[index] for index in spread_over(len(every), PHOTOS)]
    samples = [annotate(np.asarray(Image.open(path).convert("RGB")), n, OBJECTS) for n, path in enumerate(photos)]
    path = write_samples(data.work / "annotated.ffcv", fields("jpg"), samples)
    (data.work / "masks").mkdir(exist_ok=True)
    masks = [data.work / "masks" / f"{number}.png" for number in range(PHOTOS)]
    for file, sample in zip(masks, samples, strict=True):
        cv2.imwrite(str(file), sample[1])
    boxes, ours = [torch.tensor(sample[2][:, :4], dtype=torch.float32) for sample in samples], Library("ffcv_pipeline")

    def our_rate(*kept):
        stages = [ours.RandomResizedCropRGBImageDecoder((SIDE, SIDE)), ours.RandomHorizontalFlip(), ours.ToTensor()]
        pipelines = {name: None for name in fields() if name not in kept} | {"image": stages}
        order, ids = ours.OrderOption.RANDOM, spread_over(PHOTOS, EPOCH)
        return steady_rate(ours.Loader(path, BATCH, WORKERS, order=order, indices=ids, pipelines=pipelines))

    header(*COMPARISON)
    for name, dataset in (("mask", Annotated(photos, masks)), ("boxes", Annotated(photos, boxes=boxes))):
        order = spread_over(PHOTOS, 32 * PEER_BATCH)
        peer = torch.utils.data.DataLoader(
            dataset, PEER_BATCH, sampler=order, num_workers=WORKERS, persistent_workers=True
        )
        rates = alternate(
            {"ours": our_rate(name), "the image alone": our_rate(), "torchvision": epoch_rate(peer)}, rounds
        )
        for other in ("the image alone", "torchvision"):
            compare(f"image + {name}", rates, other)
