"""PSNR of random resized crops against OpenCV's decode, crop and resize of the same stored bytes."""

import numpy as np
import torch
from torchvision.transforms import RandomResizedCrop

from benchmarks.rounds import header, row
from ffcv_pipeline import Loader
from ffcv_pipeline.reader import Reader
from tests.support.stored import FixedCrop, psnr, resized_by_opencv


def run(data, rounds):
    torch.manual_seed(0)
    header("stored as", "output", "median, dB", "worst, dB")
    for title, share in (("JPEG", 1), ("raw", 0)):
        reader, decoder = Reader(data.file("ours", share, "val")), FixedCrop(1)
        loader = Loader(reader, 1, 1, pipelines={"image": [decoder], "label": None})
        for side in (160, 224):
            ratios = []
            for index in range(min(len(reader), 1000)):
                image = reader[index][0]
                crop = RandomResizedCrop.get_params(torch.empty(1, *image.shape[:2]), (0.08, 1), (3 / 4, 4 / 3))
                loader.indices, decoder.scale, decoder.output_size = [index], crop, (side, side)
                [(batch,)] = loader
                ratios.append(psnr(batch[0], resized_by_opencv(image, crop, (side, side))))
            row(title, f"{side} px", f"{np.median(ratios):.1f}", f"{min(ratios):.1f}")
