"""A ResNet under transformers' Trainer. One line, keep_dataloader(), puts its loaders on the kernels.

python examples/dataloader/transformers_trainer.py IMAGENET OUTPUT
torchrun --nproc-per-node=2 examples/dataloader/transformers_trainer.py IMAGENET OUTPUT --resume OUTPUT/checkpoint-500
"""

import argparse
import os

import torch
from torchvision.datasets import ImageFolder
from torchvision.transforms import v2
from transformers import ResNetConfig, ResNetForImageClassification, Trainer, TrainingArguments, set_seed

from ffcv_pipeline.integrations.accelerate import keep_dataloader


def collate(samples):
    images, labels = zip(*samples, strict=True)
    return {"pixel_values": torch.stack(images), "labels": torch.tensor(labels)}


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("data", help="a folder with train")
    parser.add_argument("output")
    parser.add_argument("--resume", help="a checkpoint, which may be from the middle of an epoch")
    parser.add_argument("--epochs", type=int, default=10)
    parser.add_argument("--batch-size", type=int, default=64, help="on each rank")
    parser.add_argument("--resolution", type=int, default=224)
    parser.add_argument("--stages", type=int, default=4)
    parser.add_argument("--save-steps", type=int, default=500)
    parser.add_argument("--workers", type=int, default=4)
    args = parser.parse_args()

    keep_dataloader()
    set_seed(0)
    augment = [v2.RandomResizedCrop(args.resolution), v2.RandomHorizontalFlip()]
    to_tensor = [v2.ToImage(), v2.ToDtype(torch.float32, scale=True), v2.Normalize([0.5] * 3, [0.5] * 3)]
    dataset = ImageFolder(os.path.join(args.data, "train"), v2.Compose(augment + to_tensor))
    widths = [64 << stage for stage in range(args.stages)]
    config = ResNetConfig(layer_type="basic", hidden_sizes=widths, depths=[2] * args.stages)
    config.num_labels = len(dataset.classes)
    arguments = TrainingArguments(
        args.output,
        num_train_epochs=args.epochs,
        per_device_train_batch_size=args.batch_size,
        learning_rate=3e-4,
        save_steps=args.save_steps,
        dataloader_num_workers=args.workers,
        use_cpu=not torch.cuda.is_available(),
        report_to="none",
    )
    trainer = Trainer(ResNetForImageClassification(config), arguments, collate, dataset)
    is_compiled = trainer.get_train_dataloader().is_compiled
    if trainer.is_world_process_zero():
        print(f"compiled {is_compiled}")
    trainer.train(resume_from_checkpoint=args.resume)
    trainer.save_model()


if __name__ == "__main__":
    main()
