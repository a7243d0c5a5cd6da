"""What converting would gain for images that are loaded in place, found by converting a sample of them."""

import tempfile
import warnings
from pathlib import Path
from typing import Any

import numpy as np

from ..fields import RGBImageField
from ..fields.decoders import RandomResizedCropRGBImageDecoder, ResizedCropRGBImageDecoder
from ..loader import Loader
from ..reader import Reader
from ..sources.in_place.dataset import InPlaceDataset
from ..storage.region import BadSample
from ..transforms import RandomHorizontalFlip
from ..writer import DatasetWriter
from .rates import Trial, rate
from .report import Conversion

# The options of `ffcv-pipeline write` for each way, and the arguments of the field that stores images so.
_WAYS: dict[str, dict[str, Any]] = {
    "--lossless": {"write_mode": "lossless"},
    "--compress-probability 1": {"write_mode": "jpg", "max_resolution": 500},
    "--compress-probability 0.5": {"write_mode": "proportion", "max_resolution": 500},
}
_IMAGES_A_SECOND, _SAMPLE_SIZES, _MAX_SAMPLE_BYTES = 50, (8, 256), 64 << 20
_BATCHES = 2000


def try_conversions(whole: Trial, dataset: InPlaceDataset, source_bytes: int, seconds: float) -> list[Conversion]:
    """Each way and the source itself load the same images from memory, with a random resized crop and a flip."""
    count = int(np.clip(_IMAGES_A_SECOND * seconds, *_SAMPLE_SIZES))
    files = _read_some(dataset, whole.spec.ordering.indices, count)
    with tempfile.TemporaryDirectory(prefix="ffcv-pipeline-") as folder, warnings.catch_warnings(action="ignore"):
        converted = []
        for number, (options, arguments) in enumerate(_WAYS.items()):
            path = Path(folder, f"{number}.ffcv")
            writer = DatasetWriter(path, {"image": RGBImageField(**arguments)}, progress=False, skip_bad=True)
            writer.from_indexed_dataset([(data,) for data in files.values()], chunksize=8)
            converted.append((options, Reader(path)))
        share = seconds / (len(_WAYS) + 1)
        in_place, found = _rate(whole, Reader(dataset), np.array(list(files)), share), []
        for options, reader in converted:
            speed = _rate(whole, reader, np.arange(len(reader)), share)
            growth = float(reader.alloc_table["size"].mean() / np.mean(list(map(len, files.values()))))
            found.append(Conversion(options, speed, speed / in_place, round(source_bytes * growth), growth))
    return found


def _read_some(dataset: InPlaceDataset, indices: np.ndarray, count: int) -> dict[int, bytes]:
    files: dict[int, bytes] = {}
    for sample_id in np.random.default_rng(0).permutation(indices)[:count].tolist():
        try:
            files[sample_id] = dataset.read_file(sample_id).tobytes()
        except BadSample:  # The loader reports or skips it.
            continue
        if sum(map(len, files.values())) > _MAX_SAMPLE_BYTES:
            break
    return files


def _rate(whole: Trial, reader: Reader, ids: np.ndarray, seconds: float) -> float:
    stages = (node.placement.operation for node in whole.plan().nodes)
    size = next((stage.output_size for stage in stages if isinstance(stage, ResizedCropRGBImageDecoder)), (224, 224))
    pipelines: dict[str, Any] = dict.fromkeys(reader.field_names)
    pipelines["image"] = [RandomResizedCropRGBImageDecoder(size), RandomHorizontalFlip()]
    batch_size = min(whole.spec.batch_size, len(ids))  # An image that a batch repeats is read only once.
    loader = Loader(reader, batch_size, whole.spec.num_workers, pipelines=pipelines, skip_bad=whole.spec.skip_bad)
    trial = Trial.of_loader(loader).of_samples(np.resize(ids, _BATCHES * batch_size))
    trial.first_batch()  # So that no compilation is timed.
    return rate(trial, seconds)
