"""`Resize` then `CenterCrop` on the original photos, translated and through Pillow.

It downloads `timm/resnet18.a1_in1k` to see whether a model can tell the two apart.
"""

import numpy as np
import timm
import torch
from torchvision import datasets, transforms

from benchmarks.rounds import header, row
from ffcv_pipeline import Loader
from ffcv_pipeline.integrations.dataloader.translate import translate
from ffcv_pipeline.presets import IMAGENET_MEAN, IMAGENET_STD
from ffcv_pipeline.reader import Reader
from tests.support.stored import psnr

_MOST_IMAGES = 1000
_BATCH = 10


@torch.inference_mode()
def run(data, rounds):
    if data.is_generated:
        print("Skipped: this needs real photos.")
        return
    model = timm.create_model("resnet18.a1_in1k", pretrained=True).eval()
    normalise = transforms.Normalize(IMAGENET_MEAN.tolist(), IMAGENET_STD.tolist())
    originals, reader = datasets.ImageFolder(data.root / "val"), Reader(data.root / "val", upright=False)
    chosen = list(range(0, len(originals), -(-len(originals) // _MOST_IMAGES)))
    header(f"Resize(256), CenterCrop(224), on {len(chosen)} photos", "median, dB", "worst, dB", "same prediction")
    for name in ("bilinear", "bicubic", "lanczos"):
        resize = transforms.Resize(256, transforms.InterpolationMode(name))
        originals.transform = transforms.Compose([resize, transforms.CenterCrop(224), transforms.PILToTensor()])
        pipelines = {"image": translate(originals.transform).stages, "label": None}
        ours = Loader(reader, _BATCH, pipelines=pipelines, indices=chosen, drop_last=False)
        theirs = torch.utils.data.DataLoader(originals, _BATCH, sampler=chosen)
        ratios, agreements = [], []
        for (images,), (expected, _) in zip(ours, theirs, strict=True):
            ratios += map(psnr, images.flatten(1).numpy(), expected.flatten(1).numpy())
            first, second = (model(normalise(batch.float())).argmax(1) for batch in (images, expected))
            agreements += (first == second).tolist()
        row(name, f"{np.median(ratios):.1f}", f"{min(ratios):.1f}", f"{np.mean(agreements):.1%}")
