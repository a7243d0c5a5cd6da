"""From a transform of torchvision or timm to a pipeline of our stages, or to the reason why there is none."""

from .builder import Untranslatable
from .table import Translation, register_transform, translate

__all__ = ["Translation", "Untranslatable", "register_transform", "translate"]
