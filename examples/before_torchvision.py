"""An ordinary PyTorch loop on a folder of images: `python before_torchvision.py IMAGENET_DIR/train`.

`after_ffcv_pipeline.py` is the same script after the switch.
"""

import sys

import torch
from torchvision import datasets, models
from torchvision.transforms import v2

device = torch.device("cuda" if torch.cuda.is_available() else "cpu")

transform = v2.Compose(
    [
        v2.RandomResizedCrop(64),
        v2.RandomHorizontalFlip(),
        v2.PILToTensor(),
        v2.ToDtype(torch.float32, scale=True),
        v2.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225]),
    ]
)
dataset = datasets.ImageFolder(sys.argv[1], transform)
loader = torch.utils.data.DataLoader(dataset, batch_size=16, shuffle=True, drop_last=True)

model = models.resnet18(num_classes=len(dataset.classes)).to(device)
optimizer = torch.optim.SGD(model.parameters(), lr=0.002, momentum=0.9)
for epoch in range(3):
    losses = []
    for images, labels in loader:
        loss = torch.nn.functional.cross_entropy(model(images.to(device)), labels.to(device))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.detach())
    print(f"epoch {epoch}: loss {torch.stack(losses).mean():.4f}")
