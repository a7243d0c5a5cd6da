"""A torchvision ResNet that is small enough for kernels that run on the host."""

import torch
from torch import nn
from torchvision.models.resnet import BasicBlock, ResNet

from ffcv_pipeline.training.model.layers import add_blurpool


def small_resnet(device, block=BasicBlock, blurpool=True, **options):
    """Of two stages. A fresh ResNet's gradient is chaotic, so each block starts near the identity."""
    torch.manual_seed(0)
    model = ResNet(block, [2, 1, 1, 1], **options)
    model.layer3, model.layer4, model.fc = nn.Sequential(), nn.Sequential(), nn.Linear(128 * block.expansion, 5)
    for each in (*model.layer1, *model.layer2):
        nn.init.constant_(getattr(each, "bn3", each.bn2).weight, 0.1)
    if blurpool:
        add_blurpool(model)
    return model.to(device, memory_format=torch.channels_last)
