"""`ffcv-pipeline verify`."""

from .common import Dataset, as_given, counted, say


def command(file: Dataset) -> None:
    """Check a dataset's tables and every stored value. Names the damaged samples, and then exits with status 1."""
    from ..inspection.verification import Verification

    verification = Verification(as_given(file))
    files, damaged = verification.files, set()
    for sample_id, problem in verification.problems():
        if sample_id not in damaged:
            damaged.add(sample_id)
            part, own_id, _ = files.part_of(sample_id)
            say(f"{'' if len(files.parts) == 1 else f'{part.path}: '}{part.describe_sample(own_id)} {problem}")
    if damaged:
        verb = "is" if len(damaged) == 1 else "are"
        raise files.damaged(f"{len(damaged):,} of {counted(files.num_samples, 'sample')} {verb} damaged")
    held = counted(files.num_samples, "sample")
    if len(files.parts) > 1:
        held += f" in {len(files.parts):,} files"
    elif shard := files.description.shard:
        held += f" in shard {shard.index} of {shard.count}"
    say(f"{files.path}: OK, {held}. {verification.extent}")
