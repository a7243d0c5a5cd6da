"""What retraining does to a pretrained model's held-out top-1: the `finetune` recipe beside naive settings.

The photos are ImageNet's, each in a folder named for its class or with a name that starts with it (n01440764_...).
Every other one is trained on and the rest are held out. Any --section.key=value goes on to every run.
"""

import argparse
import json
import re
import subprocess
import sys
from pathlib import Path

from PIL import Image

from ffcv_pipeline.fields import IntField, RGBImageField
from ffcv_pipeline.writer import DatasetWriter

COMMON = [
    *("--training.batch_size=8", "--training.global_batch_size=8", "--training.epochs=1", "--training.patience=0"),
    *("--validation.batch_size=8", "--validation.lr_tta=0", "--logging.log_level=0"),
]
CASES = {
    "recipe": [],
    "AdamW at 1e-3 throughout, no clipping, statistics updating": [
        *("--lr.lr=1e-3", "--lr.backbone_ratio=1", "--lr.lr_schedule_type=constant", "--lr.warmup_epochs=0"),
        *("--training.clip_grad_norm=0", "--training.freeze_bn=0"),
    ],
}


class Photos:
    def __init__(self, paths: list[Path], classes: list[str]) -> None:
        self.paths = paths
        self.labels = [classes.index(re.findall(r"n\d{8}", str(path))[-1]) for path in paths]

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> tuple[Image.Image, int]:
        return Image.open(self.paths[index]).convert("RGB"), self.labels[index]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("photos", type=Path, help="a folder with .JPEG files at any depth")
    parser.add_argument("classes", type=Path, help="a text file of ImageNet's 1,000 class ids, in sorted order")
    parser.add_argument("output", type=Path, help="a folder for train.ffcv, held_out.ffcv and the runs")
    options, extra = parser.parse_known_args()

    paths, classes = sorted(options.photos.rglob("*.JPEG")), options.classes.read_text().split()
    if len(paths) < 16:
        parser.error(f"{options.photos} has {len(paths)} .JPEG files, and at least 16 are needed")
    options.output.mkdir(parents=True, exist_ok=True)
    train, held_out = options.output / "train.ffcv", options.output / "held_out.ffcv"
    for file, half in ((train, paths[0::2]), (held_out, paths[1::2])):
        fields = {"image": RGBImageField(write_mode="raw", max_resolution=500), "label": IntField()}
        DatasetWriter(file, fields).from_indexed_dataset(Photos(half, classes))

    rows = []
    for number, (name, settings) in enumerate(CASES.items()):
        command = [sys.executable, "-m", "ffcv_pipeline", "train", "--config-file", "finetune"]
        command += [f"--data.train_dataset={train}", f"--data.val_dataset={held_out}"]
        command += [f"--model.num_classes={len(classes)}", f"--logging.folder={options.output}"]
        subprocess.run([*command, f"--logging.run_name=case_{number}", *COMMON, *settings, *extra], check=True)
        log = [json.loads(line) for line in (options.output / f"case_{number}" / "log").read_text().splitlines()]
        rows.append(f"| {name} | {log[0]['top_1']:.1%} | {log[-1]['top_1']:.1%} |")
    print("\n| settings | top-1 before | top-1 after |\n|---|---|---|", *rows, sep="\n")


if __name__ == "__main__":
    main()
