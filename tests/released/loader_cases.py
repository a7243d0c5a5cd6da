"""Loader settings whose batches and saved states are pinned. `CASES[name](files)` gives a list of batches."""

from itertools import islice

import numpy as np
import torch

from ffcv_pipeline import imagenet_loader
from ffcv_pipeline import transforms as T
from ffcv_pipeline.loader import OrderOption
from ffcv_pipeline.traversal_order import QuasiRandom, Random, Sequential
from tests.released import user_code as user
from tests.released.batches import crop, load, two_epochs
from tests.released.datasets import COUNT

WEIGHTS = [n % 4 / 2 for n in range(COUNT)]
INDICES = [21, 3, 3, 8, 0, 17, 12, 5, 9, 14, 22, 1, 6]
ORDERS = {option.name.lower(): option for option in OrderOption} | {
    cls.__name__: cls for cls in (Sequential, Random, QuasiRandom, user.EveryNth, user.Backwards)
}

# The file, and arguments of `load`. Each has its batches pinned, and a state from the middle of its second epoch.
SETTINGS = {
    **{f"order {name}": ("pages", {"order": order}) for name, order in ORDERS.items()},
    **{
        f"order {name}, rank 1": ("pages", {"order": order, "rank": 1, "world_size": 2})
        for name, order in ORDERS.items()
    },
    "order with arguments": ("mixed", {"order": user.EveryNth, "order_kwargs": {"n": 3}, "batch_size": 2}),
    "seed 0": ("mixed", {"seed": 0}),
    "a large seed": ("mixed", {"seed": 2**40 + 1}),
    "distributed without a seed": ("mixed", {"seed": None, "rank": 0, "world_size": 2}),
    "drop last": ("mixed", {"drop_last": None}),
    "indices": ("mixed", {"indices": INDICES}),
    "indices in order": ("mixed", {"indices": INDICES, "order": OrderOption.SEQUENTIAL}),
    "indices, quasi-random": ("pages", {"indices": range(1, 48, 2), "order": OrderOption.QUASI_RANDOM}),
    "weights": ("mixed", {"weights": WEIGHTS}),
    "weights and indices": ("mixed", {"weights": WEIGHTS, "indices": INDICES}),
    "weights, quasi-random": ("pages", {"weights": np.arange(48), "order": OrderOption.QUASI_RANDOM}),
    "own cache": ("pages", {"os_cache": False, "cache_bytes": 2**21, "order": OrderOption.QUASI_RANDOM}),
    "one worker, nothing ahead": ("mixed", {"num_workers": 1, "batches_ahead": 0}),
    **{
        f"rank {rank} of 3, {name}": ("mixed", {"rank": rank, "world_size": 3, "batch_size": 2, **arguments})
        for rank in (0, 2)
        for name, arguments in {
            "dropped": {"drop_last": True},
            "padded": {},
            "exact": {"pad": False, "drop_last": None},
            "global batch": {"global_batch_size": 10, "drop_last": True},
            "global batch, padded": {"global_batch_size": 10},
        }.items()
    },
    "global batch on one rank": ("mixed", {"global_batch_size": 7, "batch_size": 4}),
}
PRESETS = {
    "training": lambda: {},
    "validation": lambda: {"train": False},
    "float16, bicubic": lambda: {"dtype": torch.float16, "interpolation": "bicubic"},
    "transforms": lambda: {"transforms": [T.RandAugment(), T.RandomErasing()]},
    "mixup": lambda: {"mixup_alpha": 0.2},
    "mixup and cutmix": lambda: {"mixup_alpha": 0.2, "cutmix_alpha": 1.0, "num_classes": 8},
    "rank 1": lambda: {"rank": 1, "world_size": 2},
}
CASES = {}


def configured(setting, files, **changes):
    file, arguments = setting
    return load(files[file], **arguments | changes)


def saved_state(setting, files):
    loader = configured(setting, files)
    loader.set_epoch(1)
    batches = iter(loader)
    list(islice(batches, loader.micro_batches))
    return loader.state_dict()


def resumed(setting, files, state):
    """The rest of the epoch and all the next. The loader has another seed, which the state must replace."""
    loader = configured(setting, files, seed=12345)
    loader.load_state_dict(state)
    return two_epochs(loader)


def preset(path, **arguments):
    return imagenet_loader(path, batch_size=4, resolution=16, device="cpu", seed=7, num_workers=2, **arguments)


def case(function):
    CASES[function.__name__.replace("_", " ")] = function


def cases_of(settings):
    return {name: lambda files, one=one: two_epochs(configured(one, files)) for name, one in settings.items()}


CASES |= cases_of(SETTINGS)
for name in PRESETS:
    CASES[f"imagenet_loader, {name}"] = lambda files, name=name: two_epochs(preset(files["mixed"], **PRESETS[name]()))


@case
def preset_on_a_file_whose_label_stands_first(files):
    return two_epochs(preset(files["pages"]))


@case
def preset_with_a_new_resolution_and_a_filter(files):
    loader = preset(files["mixed"], mixup_alpha=0.5)
    batches = list(loader)
    loader.resolution = 24
    filtered = loader.filter("label", lambda label: label != 2)
    filtered.resolution = 8
    return [*batches, *loader, *filtered]


@case
def loader_attributes_assigned_between_epochs(files):
    loader = load(files["mixed"])
    batches = list(loader)
    changes = {"batch_size": 4, "indices": INDICES, "weights": WEIGHTS, "drop_last": True, "seed": 8, "next_epoch": 40}
    for name, value in [*changes.items(), ("global_batch_size", 6), ("indices", None), ("weights", None)]:
        setattr(loader, name, value)
        batches += loader
    return batches


@case
def stage_attributes_assigned_between_epochs(files):
    decoder, flip, cutout = crop(), T.RandomHorizontalFlip(), T.Cutout(3)
    mixers = T.ImageMixup(0.5, True), T.LabelMixup(0.5, True)
    loader = load(files["mixed"], {"image": [decoder, flip, cutout, mixers[0]], "label": [mixers[1]]})
    batches = list(loader)
    for stages, name, value in [
        ([decoder], "output_size", (9, 8)),
        ([decoder], "scale", (0.5, 0.6)),
        ([decoder], "ratio", (1, 2)),
        ([decoder], "interpolation", "bicubic"),
        ([flip], "flip_prob", 1.0),
        ([cutout], "crop_size", 6),
        (mixers, "alpha", 3.0),
    ]:
        for stage in stages:
            setattr(stage, name, value)
        batches += loader
    return batches


@case
def an_order_assigned_between_epochs(files):
    loader = load(files["mixed"])
    batches = list(loader)
    loader.traversal_order.indices = INDICES
    batches += loader
    loader.traversal_order = user.EveryNth(loader, 3)
    return [*batches, *two_epochs(loader)]


@case
def an_epoch_left_early_and_one_chosen(files):
    loader = load(files["mixed"])
    batches = [*islice(loader, 2), *loader]
    loader.set_epoch(0)
    return [*batches, *loader]


@case
def recompiled_for_each_epoch(files):
    return two_epochs(load(files["fixed"], {"image": [user.Invert(), T.Cutout(3)]}, recompile=True))


@case
def filtered_by_label(files):
    loader = load(files["mixed"], indices=range(2, COUNT))
    return [*loader, *two_epochs(loader.filter("label", lambda label: label[0] % 2 == 0)), *loader]


@case
def filtered_by_augmented_image(files):
    return two_epochs(load(files["mixed"]).filter("image", lambda image: image[0, 0, 0] > 110))


@case
def two_loaders_that_share_their_stages(files):
    pipelines = {"image": [crop(), user.passing_on(T.Cutout)(3), T.RandomHorizontalFlip()]}
    pair = load(files["mixed"], pipelines), load(files["jpeg"], pipelines, seed=8)
    return [first + second for first, second in zip(*pair, strict=True)]
