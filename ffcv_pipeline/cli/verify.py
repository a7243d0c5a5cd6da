"""`ffcv-pipeline verify`."""

from pathlib import Path
from typing import Annotated

import typer

from ._output import counted, say


def command(file: Annotated[Path, typer.Argument(help="A dataset file, ours or FFCV's.")]) -> None:
    """Check a file's tables and every stored value. Names the damaged samples, and then exits with status 1."""
    from ..inspection.verification import Verification

    verification = Verification(file)
    tables, damaged = verification.tables, set()
    for sample_id, problem in verification.problems():
        if sample_id not in damaged:
            damaged.add(sample_id)
            say(f"{tables.describe_sample(sample_id)} {problem}")
    if damaged:
        verb = "is" if len(damaged) == 1 else "are"
        raise tables.damaged(f"{len(damaged):,} of {counted(tables.num_samples, 'sample')} {verb} damaged")
    say(f"{file}: OK, {counted(tables.num_samples, 'sample')}. {verification.extent}")
