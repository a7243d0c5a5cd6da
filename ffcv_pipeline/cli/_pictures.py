"""For the commands that draw a picture."""

from pathlib import Path

from ..errors import ConfigError


def check_picture_path(path: Path) -> None:
    """Before the work, so that it is not wasted."""
    if path.suffix.lower() not in (".png", ".jpg", ".jpeg"):
        raise ConfigError(f"{path}: give the picture a name that ends in .png or .jpg.")
    if not path.parent.is_dir():
        raise ConfigError(f"{path}: there is no folder {path.parent}. Make it first.")
