"""timm's dataset, RandAugment, erasing and Mixup. Only DataLoader's import differs from a script for torch's.

python examples/dataloader/timm_recipe.py IMAGENET
torchrun --nproc-per-node=2 examples/dataloader/timm_recipe.py IMAGENET
"""

import argparse
import os

import timm
import torch
import torch.distributed as dist
from timm.data import Mixup, create_dataset, create_transform
from timm.loss import SoftTargetCrossEntropy
from timm.utils import random_seed
from torch.utils.data import DistributedSampler

from ffcv_pipeline import DataLoader  # was: from torch.utils.data import DataLoader


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("data", help="a folder with train")
    parser.add_argument("--model", default="resnet50")
    parser.add_argument("--epochs", type=int, default=100)
    parser.add_argument("--batch-size", type=int, default=256, help="on each rank")
    parser.add_argument("--resolution", type=int, default=224)
    parser.add_argument("--lr", type=float, default=1e-3)
    parser.add_argument("--workers", type=int, default=4)
    args = parser.parse_args()

    rank, ranks = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
    random_seed(0, rank)
    device = torch.device(f"cuda:{os.environ.get('LOCAL_RANK', 0)}" if torch.cuda.is_available() else "cpu")
    if device.type == "cuda":
        torch.cuda.set_device(device)
    if ranks > 1:
        dist.init_process_group("nccl" if device.type == "cuda" else "gloo")

    dataset = create_dataset("", args.data, split="train", is_training=True)
    dataset.transform = create_transform(
        args.resolution,
        is_training=True,
        auto_augment="rand-m9-mstd0.5-inc1",
        interpolation="random",
        re_prob=0.25,
        re_mode="pixel",
    )
    sampler = DistributedSampler(dataset, ranks, rank)
    loader = DataLoader(
        dataset,
        args.batch_size,
        sampler=sampler,
        num_workers=args.workers,
        drop_last=True,
        pin_memory=device.type == "cuda",
    )
    classes = len(dataset.reader.class_to_idx)
    mixup, criterion = Mixup(mixup_alpha=0.1, cutmix_alpha=1.0, num_classes=classes), SoftTargetCrossEntropy()
    model = timm.create_model(args.model, num_classes=classes).to(device)
    if ranks > 1:
        model = torch.nn.parallel.DistributedDataParallel(model)
    optimizer = torch.optim.AdamW(model.parameters(), args.lr, weight_decay=0.02)
    if rank == 0:
        print(f"compiled {loader.is_compiled}")

    for epoch in range(args.epochs):
        sampler.set_epoch(epoch)
        totals = torch.zeros(2, device=device)
        for images, labels in loader:
            images, targets = mixup(images.to(device, non_blocking=True), labels.to(device, non_blocking=True))
            loss = criterion(model(images), targets)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            totals[0] += loss.detach() * len(labels)
            totals[1] += len(labels)
        if ranks > 1:
            dist.all_reduce(totals)
        if rank == 0:
            print(f"epoch {epoch} samples {totals[1]:.0f} loss {totals[0] / totals[1]:.4f}")
    if ranks > 1:
        dist.destroy_process_group()


if __name__ == "__main__":
    main()
