"""Refusing to validate on the training images, as when one folder has been converted twice."""

import os

import cv2
import numpy as np

from ..errors import DatasetError
from ..reader import Reader
from ..sources.in_place.dataset import InPlaceDataset
from ..sources.names import mentions

_PROBES = 16
_THUMBNAIL = (32, 32)
_MAX_DIFFERENCE = 4  # Of the thumbnails' mean, on the scale of 0 to 255. Shrinking and JPEG change less.


def check_overlap(training: Reader, validation: Reader) -> None:
    """Naming one dataset for both is taken to be deliberate."""
    if os.path.realpath(training.path) == os.path.realpath(validation.path):
        return
    if (share := _share_in_training(training, validation)) > 0.5:
        raise DatasetError(
            f"About {share:.0%} of the images in {validation.path} are also in {training.path}, under the same source "
            "paths, so validation would measure the training images. Use a validation set of other images, or pass "
            "--data.allow_overlap=1."
        )


def _share_in_training(training: Reader, validation: Reader) -> float:
    """Two sources may both have a `train/cat/0.jpg`, so equal paths count only as far as some of them look the same."""
    if mentions(_source_folder(training), "train") and mentions(_source_folder(validation), "val"):
        return 0  # train/cat/0.jpg and val/cat/0.jpg are different paths, which the samples' names alone do not show.
    # A sample that was stored without a path has its number for a name.
    wanted = {name: number for number, name in enumerate(validation.dataset.names) if name != str(number)}
    if 2 * len(wanted) <= len(validation):
        return 0
    twins = {wanted[name]: number for number, name in enumerate(training.dataset.names) if name in wanted}
    if 2 * len(twins) <= len(validation):
        return 0
    probes = list(twins)[:: -(-len(twins) // _PROBES)]
    differences = [np.abs(_thumbnail(validation, one) - _thumbnail(training, twins[one])).mean() for one in probes]
    return len(twins) / len(validation) * float(np.mean(np.less(differences, _MAX_DIFFERENCE)))


def _source_folder(reader: Reader) -> str:
    """Where the samples' names start from. Files of earlier releases do not say."""
    if isinstance(reader.dataset, InPlaceDataset):
        return reader.dataset.images.source_folder
    return reader.settings.get("source_folder", "")


def _thumbnail(reader: Reader, number: int) -> np.ndarray:
    image = reader[number][reader.field_names.index("image")]
    return cv2.resize(image, _THUMBNAIL, interpolation=cv2.INTER_AREA).astype(np.float32)
