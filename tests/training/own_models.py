"""Factories, as users write them."""

import torch
from torch import nn


class Awkward(nn.Module):
    """It returns a tuple, and its last layers are an auxiliary head and one that is never used."""

    def __init__(self, num_classes, width=8, rate=None):
        super().__init__()
        assert rate is None or isinstance(rate, float)
        self.module = nn.Sequential(nn.Conv2d(3, width, 3, 2), nn.BatchNorm2d(width), nn.ReLU())
        self.frozen = nn.Linear(width, width).requires_grad_(False)
        self.out = nn.Linear(width, num_classes)
        self.aux1 = nn.Linear(width, num_classes)
        self.unused = nn.Linear(width, num_classes)
        self.cube = nn.Parameter(torch.ones(1, 1, 1, 1, 1))
        self.register_buffer("mask", torch.tensor([0, -torch.inf]))

    def forward(self, images):
        features = self.frozen(self.module(images).mean((2, 3)))
        return self.out(features), self.aux1(features)


class Viewing(nn.Module):
    def __init__(self, num_classes):
        super().__init__()
        self.conv, self.fc = nn.Conv2d(3, 2, 16, 16), nn.Linear(8, num_classes)

    def forward(self, images):
        return {"logits": self.fc(self.conv(images).view(len(images), -1))}


def ten_classes(num_classes):
    return Awkward(10)


def no_model(num_classes):
    return [num_classes]


def _plain(num_classes, channels=3):
    layers = nn.Conv2d(channels, 8, 3), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8, num_classes)
    return nn.Sequential(*layers)


def lazy(num_classes):
    body = nn.LazyConv2d(16, 3), nn.LazyBatchNorm2d(), nn.LazyConv2d(8, 3, 2), nn.AdaptiveAvgPool2d(1), nn.Flatten()
    return nn.Sequential(*body, nn.LazyLinear(num_classes))


class WithExtraState(nn.Sequential):
    def __init__(self, num_classes, state=None):
        super().__init__(*_plain(num_classes))
        self.state = state or {"version": 1}

    def get_extra_state(self):
        return self.state

    def set_extra_state(self, state):
        assert state == self.state or not isinstance(state, dict)


class OverridesTrain(nn.Sequential):
    """Its `train` returns nothing, and so does `eval`."""

    def __init__(self, num_classes):
        super().__init__(*_plain(num_classes))

    def train(self, mode=True):
        super().train(mode)


def masked(num_classes, learns=False):
    model = _plain(num_classes)
    model.mask = nn.Parameter(torch.full((3, 3), -torch.inf).triu(1), requires_grad=learns)
    return model


def synchronized(num_classes):
    return _plain(num_classes).insert(1, nn.SyncBatchNorm(8))


def broken(num_classes, how):
    model = _plain(num_classes, channels=1 if how == "grey" else 3)
    if how == "unused":
        model[0].spare = nn.LazyLinear(3)
    elif how == "detached":
        model.register_forward_hook(lambda module, inputs, logits: logits.detach())
    elif how == "detached_in_training":
        model.register_forward_hook(lambda module, inputs, logits: logits.detach() if module.training else logits)
    elif how == "detached_in_evaluation":
        model.insert(1, nn.BatchNorm2d(8))
        model.register_forward_hook(lambda module, inputs, logits: logits if module.training else logits.detach())
    elif how == "unloadable":
        model.register_state_dict_post_hook(lambda module, state, *_: state.update(more=torch.ones(1)))
    elif how == "object":
        model = WithExtraState(num_classes, range(3))
    return model.to({"double": torch.float64, "meta": "meta"}.get(how, "cpu"))
