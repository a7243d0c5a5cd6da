"""A pretrained ResNet-50's predictions through each loader. It downloads `timm/resnet50.a1_in1k`.

True labels need the model's numbering: all 1,000 class folders in `val`, or $WNIDS naming a file that lists them.
"""

import os
from pathlib import Path

import torch
import torchvision
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from torchvision.transforms import v2

from benchmarks.contenders import Library
from benchmarks.rounds import header, row
from ffcv_pipeline.presets import IMAGENET_MEAN, IMAGENET_STD

_MOST_IMAGES = 1000


@torch.inference_mode()
def predict(model, batches):
    """From batches of height x width x 3 uint8."""
    normalise = v2.Normalize(IMAGENET_MEAN.tolist(), IMAGENET_STD.tolist())
    return torch.cat([model(normalise(images.permute(0, 3, 1, 2).float())).argmax(1) for images, _ in batches])


def run(data, rounds):
    if data.is_generated:
        print("Skipped: this needs real photos.")
        return
    model = torchvision.models.resnet50().eval().to(memory_format=torch.channels_last)
    model.load_state_dict(load_file(hf_hub_download("timm/resnet50.a1_in1k", "model.safetensors")))
    crop = v2.Compose([v2.PILToTensor(), v2.Resize(256), v2.CenterCrop(224), lambda image: image.permute(1, 2, 0)])
    originals = torchvision.datasets.ImageFolder(data.root / "val", crop)
    chosen = range(0, len(originals), -(-len(originals) // _MOST_IMAGES))
    wnids = Path(os.environ["WNIDS"]).read_text().split() if "WNIDS" in os.environ else originals.classes
    labels = torch.tensor([wnids.index(originals.classes[originals.targets[i]]) for i in chosen])

    path, arguments = data.file("ours", 1, "val"), {"batch_size": 10, "drop_last": False, "indices": list(chosen)}
    loaders = {
        "ours": Library("ffcv_pipeline").validation(path, 224, **arguments),
        "FFCV, the same file": Library("ffcv").validation(path, 224, **arguments),
        "torchvision, the original photos": torch.utils.data.DataLoader(torch.utils.data.Subset(originals, chosen), 10),
    }
    predictions = {name: predict(model, loader) for name, loader in loaders.items()}
    header(f"loader, on {len(labels)} photos", "top-1, with its standard error", "agrees with ours")
    for name, predicted in predictions.items():
        top_1 = (predicted == labels).float().mean().item()
        accuracy = (
            f"{top_1:.1%} ± {(top_1 * (1 - top_1) / len(labels)) ** 0.5:.1%}" if len(wnids) == 1000 else "unknown"
        )
        row(name, accuracy, f"{(predicted == predictions['ours']).float().mean():.1%}")
