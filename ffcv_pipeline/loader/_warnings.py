"""Things that work, but not as their user probably expects."""

import warnings

from .._utils.machine import available_memory
from ..traversal_order import Random, RepeatedAugmentation
from .schedule import Schedule
from .spec import LoaderSpec


def about_storage(spec: LoaderSpec) -> None:
    reader = spec.dataset
    if spec.verify and (unchecked := [part.path for part in reader.tables.parts if part.checksums is None]):
        warnings.warn(
            f"{unchecked[0]} has no checksums, so verify=True has nothing to check. Write it with ffcv_pipeline, or "
            "run `ffcv-pipeline verify` on it, which decodes every sample.",
            stacklevel=3,
        )
    if spec.ordering.kind not in (Random, RepeatedAugmentation) or spec.rank != 0:
        return
    size = reader.tables.size * min(len(spec.ordering.indices) / len(reader), 1)
    if reader.tables.is_remote:
        epochs = "until cache_dir holds it" if spec.cache_dir or reader.cache else "in every epoch"
        warnings.warn(
            f"In random order, the samples of {reader.path} are fetched in many small requests {epochs}. "
            "Use order=OrderOption.QUASI_RANDOM (for the trainer, data.in_memory=0).",
            stacklevel=3,
        )
    elif size > (memory := available_memory()):
        warnings.warn(
            f"The samples of {reader.path} take {size / 1e9:.3g} GB but {memory / 1e9:.3g} GB of memory is available, "
            "so in random order every epoch reads them from storage one by one. Use order=OrderOption.QUASI_RANDOM "
            "with os_cache=False (for the trainer, data.in_memory=0), or write a smaller file, such as `500 1 90`.",
            stacklevel=3,
        )


def about_ranks(ranks: int) -> None:
    warnings.warn(
        f"This process is one of {ranks} ranks, but its Loader was not given distributed=, so every rank loads the "
        'whole dataset, and with one seed the same batches. Give distributed="auto" to share it out (with Accelerate, '
        "use ffcv_pipeline.integrations.accelerate.prepare), or distributed=False if this is what you want.",
        stacklevel=5,
    )


def about_length(samples: int, schedule: Schedule) -> None:
    if schedule.drop_last and samples < schedule.step_size:
        ranks = f" over {schedule.world_size} ranks" if schedule.world_size > 1 else ""
        warnings.warn(
            f"This epoch has no batches: its {samples} samples are fewer than one batch of {schedule.step_size}"
            f"{ranks}, and drop_last=True drops them. Use drop_last=False or a smaller batch_size.",
            stacklevel=6,
        )
