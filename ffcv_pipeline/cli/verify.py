"""`ffcv-pipeline verify`."""

from .common import Dataset, as_given, counted, say


def command(file: Dataset) -> None:
    """Check a dataset's tables and every stored value. Names the damaged samples, and then exits with status 1."""
    from ..inspection.verification import Verification

    verification = Verification(as_given(file))
    tables, damaged = verification.tables, set()
    for sample_id, problem in verification.problems():
        if sample_id not in damaged:
            damaged.add(sample_id)
            number = tables.parts_of(sample_id)
            part, own_id = tables.parts[number], sample_id - int(tables.first_ids[number])
            say(f"{'' if part is tables else f'{part.path}: '}{part.describe_sample(own_id)} {problem}")
    if damaged:
        verb = "is" if len(damaged) == 1 else "are"
        raise tables.damaged(f"{len(damaged):,} of {counted(tables.num_samples, 'sample')} {verb} damaged")
    held = counted(tables.num_samples, "sample")
    if len(tables.parts) > 1:
        held += f" in {len(tables.parts):,} files"
    elif shard := tables.description.shard:
        held += f" in shard {shard.index} of {shard.count}"
    say(f"{tables.path}: OK, {held}. {verification.extent}")
