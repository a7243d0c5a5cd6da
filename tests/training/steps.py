"""Eight awkward steps, taken by `TrainingStep` and by a plain torch loop."""

import copy
import math
from functools import partial

import torch
from torch import nn

from ffcv_pipeline.training.config import TrainingSection
from ffcv_pipeline.training.distributed.ranks import Ranks
from ffcv_pipeline.training.step.optimizers import fused_sgd
from ffcv_pipeline.training.step.training_step import TrainingStep

SIZES = (4, 5, 3, 4)  # Of a step's micro-batches. Each of two ranks takes every second one.
BAD_STEPS = (0, 4)
CLIP = 0.2
CPU = Ranks(0, 1, torch.device("cpu"))
CRITERION = partial(nn.functional.cross_entropy, reduction="sum", label_smoothing=0.1)


def small_model(dropout=0.0):
    torch.manual_seed(0)
    body = nn.Conv2d(3, 7, 3, 2, bias=False), nn.BatchNorm2d(7), nn.Tanh(), nn.AdaptiveAvgPool2d(1), nn.Flatten()
    return nn.Sequential(*body, nn.Dropout(dropout), nn.Linear(7, 5)).to(memory_format=torch.channels_last)


def micro_batches(number, *, soft=False, device="cpu"):
    """The resolution rises after four steps, and the last micro-batch of a bad step has a NaN."""
    generator, side, batches = torch.Generator().manual_seed(number), 24 if number < 4 else 33, []
    for size in SIZES:
        images = torch.randn(size, side, side, 3, generator=generator).permute(0, 3, 1, 2)
        labels = torch.randn(size, 5, generator=generator).softmax(1)
        batches.append((images, labels if soft else labels.argmax(1)))
    if number in BAD_STEPS:
        images[0, 0, 0, 0] = math.nan
    return [(images.to(device), labels.to(device)) for images, labels in batches]


def rate(number):
    return 0.1 / (1 + number)


def make_step(model, optimizer="sgd", ranks=CPU, **settings):
    if optimizer == "sgd":
        optimizer = fused_sgd(model.parameters(), 0.1, 0.9)
    else:
        optimizer = torch.optim.AdamW(model.parameters(), 0.1, eps=1e-3, fused=True)
    settings = TrainingSection(**{"clip_grad_norm": CLIP, "precision": "float32"} | settings)
    return TrainingStep(model, optimizer, CRITERION, settings, ranks, sum(SIZES)), optimizer


def by_step(model, optimizer="sgd", ranks=CPU, *, soft=False, **settings):
    """The state dict and the losses."""
    model, losses = copy.deepcopy(model).to(ranks.device), []
    step, optimizer = make_step(model, optimizer, ranks, **settings)
    step.loss_scale.value.clamp_(max=256)
    for number in range(8):
        torch.manual_seed(number)
        optimizer.param_groups[0]["lr"] = rate(number)
        share = micro_batches(number, soft=soft, device=ranks.device)[ranks.rank :: ranks.count]
        losses.append(step(iter(share), len(share)))
    return dict(model.cpu().state_dict()), torch.stack(losses).cpu()


def by_plain_loop(model, optimizer="sgd", *, soft=False, clip=CLIP):
    model, losses = copy.deepcopy(model), torch.full((8,), math.nan)
    make = partial(torch.optim.SGD, momentum=0.9) if optimizer == "sgd" else partial(torch.optim.AdamW, eps=1e-3)
    optimizer = make(model.parameters(), 0.1)
    for number in sorted({*range(8)} - {*BAD_STEPS}):
        torch.manual_seed(number)
        optimizer.param_groups[0]["lr"] = rate(number)
        optimizer.zero_grad()
        loss = sum(CRITERION(model(images), labels) for images, labels in micro_batches(number, soft=soft)) / sum(SIZES)
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), clip or math.inf)
        optimizer.step()
        losses[number] = loss.detach()
    return dict(model.state_dict()), losses


def assert_same(ours, theirs):
    torch.testing.assert_close(ours, theirs, rtol=1e-4, atol=1e-5, equal_nan=True)
