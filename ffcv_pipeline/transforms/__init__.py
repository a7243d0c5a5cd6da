"""The stages that follow a decoder."""

from .affine import RandomAffine, RandomRotation
from .auto_augment import AutoAugment, RandAugment, TrivialAugmentWide
from .blur import GaussianBlur
from .color_jitter import (
    ColorJitter,
    Grayscale,
    RandomBrightness,
    RandomContrast,
    RandomGrayscale,
    RandomSaturation,
    RandomSolarize,
)
from .common import Squeeze
from .containers import RandomApply, RandomChoice
from .crop import CenterCrop, RandomCrop
from .cutmix import ImageCutMix, ImageMixupOrCutMix, LabelCutMix, LabelMixupOrCutMix
from .cutout import Cutout
from .detection import RandomIoUCrop, RandomShortestSize, RandomZoomOut, ScaleJitter
from .erasing import RandomErasing
from .flip import RandomHorizontalFlip, RandomVerticalFlip
from .mixup import ImageMixup, LabelMixup, MixupToOneHot
from .module import ModuleWrapper
from .normalize import NormalizeImage
from .ops import Convert, ToDevice, ToTensor, ToTorchImage, View
from .per_sample import PerSample
from .poisoning import Poison
from .policies.timm import TimmRandAugment
from .random_resized_crop import RandomResizedCrop
from .replace_label import ReplaceLabel
from .resize import Resize
from .translate import RandomTranslate

__all__ = [
    "AutoAugment",
    "CenterCrop",
    "ColorJitter",
    "Convert",
    "Cutout",
    "GaussianBlur",
    "Grayscale",
    "ImageCutMix",
    "ImageMixup",
    "ImageMixupOrCutMix",
    "LabelCutMix",
    "LabelMixup",
    "LabelMixupOrCutMix",
    "MixupToOneHot",
    "ModuleWrapper",
    "NormalizeImage",
    "PerSample",
    "Poison",
    "RandAugment",
    "RandomAffine",
    "RandomApply",
    "RandomBrightness",
    "RandomChoice",
    "RandomContrast",
    "RandomCrop",
    "RandomErasing",
    "RandomGrayscale",
    "RandomHorizontalFlip",
    "RandomIoUCrop",
    "RandomResizedCrop",
    "RandomRotation",
    "RandomSaturation",
    "RandomShortestSize",
    "RandomSolarize",
    "RandomTranslate",
    "RandomVerticalFlip",
    "RandomZoomOut",
    "ReplaceLabel",
    "Resize",
    "ScaleJitter",
    "Squeeze",
    "TimmRandAugment",
    "ToDevice",
    "ToTensor",
    "ToTorchImage",
    "TrivialAugmentWide",
    "View",
]
