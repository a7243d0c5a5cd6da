"""A run's settings: their declarations, how files and arguments set them, and the schedules that they describe."""

from .keys import GIVEN, KEYS, TIMM, Config, Dataset, TrainingSection, is_own_code, is_torchvision, may_change_on_resume

__all__ = [
    "GIVEN",
    "KEYS",
    "TIMM",
    "Config",
    "Dataset",
    "TrainingSection",
    "is_own_code",
    "is_torchvision",
    "may_change_on_resume",
]
