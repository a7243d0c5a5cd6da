"""The loop of `before_torchvision.py` on a converted file: `python after_ffcv_pipeline.py TRAIN_FILE`."""

import sys

import torch
from torchvision import models

from ffcv_pipeline import imagenet_loader

device = torch.device("cuda" if torch.cuda.is_available() else "cpu")

loader = imagenet_loader(sys.argv[1], batch_size=16, resolution=64, device=device)

model = models.resnet18(num_classes=len(loader.reader.class_names)).to(device)
optimizer = torch.optim.SGD(model.parameters(), lr=0.002, momentum=0.9)
for epoch in range(3):
    losses = []
    for images, labels in loader:
        loss = torch.nn.functional.cross_entropy(model(images), labels)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.detach())
    print(f"epoch {epoch}: loss {torch.stack(losses).mean():.4f}")
