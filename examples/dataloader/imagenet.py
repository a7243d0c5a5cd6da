"""A classifier on class folders, in the manner of PyTorch's ImageNet example. Only DataLoader's import differs.

python examples/dataloader/imagenet.py IMAGENET
torchrun --nproc-per-node=2 examples/dataloader/imagenet.py IMAGENET
"""

import argparse
import os

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch.utils.data import DistributedSampler, Subset
from torchvision import datasets, models, transforms

from ffcv_pipeline import DataLoader  # was: from torch.utils.data import DataLoader


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("data", help="a folder with train and val")
    parser.add_argument("--arch", default="resnet18")
    parser.add_argument("--epochs", type=int, default=90)
    parser.add_argument("--batch-size", type=int, default=256)
    parser.add_argument("--resolution", type=int, default=224)
    parser.add_argument("--lr", type=float, default=0.1)
    parser.add_argument("--workers", type=int, default=4)
    args = parser.parse_args()

    torch.manual_seed(0)
    rank, ranks = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
    device = torch.device(f"cuda:{os.environ.get('LOCAL_RANK', 0)}" if torch.cuda.is_available() else "cpu")
    if device.type == "cuda":
        torch.cuda.set_device(device)
    if ranks > 1:
        dist.init_process_group("nccl" if device.type == "cuda" else "gloo")

    to_tensor = [transforms.ToTensor(), transforms.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])]
    augment = [transforms.RandomResizedCrop(args.resolution), transforms.RandomHorizontalFlip()]
    centre = [transforms.Resize(args.resolution * 8 // 7), transforms.CenterCrop(args.resolution)]
    train_set = datasets.ImageFolder(os.path.join(args.data, "train"), transforms.Compose(augment + to_tensor))
    val_set = datasets.ImageFolder(os.path.join(args.data, "val"), transforms.Compose(centre + to_tensor))
    sampler = DistributedSampler(train_set) if ranks > 1 else None
    options = {"batch_size": args.batch_size // ranks, "num_workers": args.workers, "pin_memory": device.type == "cuda"}
    train_loader = DataLoader(train_set, shuffle=sampler is None, sampler=sampler, **options)
    val_loader = DataLoader(Subset(val_set, range(rank, len(val_set), ranks)), **options)

    model = network = models.get_model(args.arch, num_classes=len(train_loader.dataset.classes)).to(device)
    if ranks > 1:
        model = torch.nn.parallel.DistributedDataParallel(network)
    optimizer = torch.optim.SGD(model.parameters(), args.lr, momentum=0.9, weight_decay=1e-4)
    scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 30)
    if rank == 0:
        print(f"compiled {train_loader.is_compiled and val_loader.is_compiled}")

    for epoch in range(args.epochs):
        if sampler is not None:
            sampler.set_epoch(epoch)
        totals = torch.zeros(4, device=device)  # The loss and the samples of training, then the hits and the samples.
        model.train()
        for images, labels in train_loader:
            loss = F.cross_entropy(model(images.to(device, non_blocking=True)), labels.to(device, non_blocking=True))
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            totals[0] += loss.detach() * len(labels)
            totals[1] += len(labels)
        scheduler.step()
        model.eval()
        with torch.no_grad():
            for images, labels in val_loader:
                totals[2] += (network(images.to(device)).argmax(1) == labels.to(device)).sum()
                totals[3] += len(labels)
        if ranks > 1:
            dist.all_reduce(totals)
        if rank == 0:
            loss, trained, hits, validated = totals.tolist()
            print(f"epoch {epoch} samples {trained:.0f} top-1 {hits / validated:.3f} loss {loss / trained:.4f}")
    if ranks > 1:
        dist.destroy_process_group()


if __name__ == "__main__":
    main()
