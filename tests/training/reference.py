"""Generates docs/config.md from the declarations: python -m tests.training.reference"""

from pathlib import Path
from typing import Literal, get_args, get_origin

from ffcv_pipeline.training.config import KEYS, Config, may_change_on_resume

PAGE = Path(__file__).parents[2] / "docs" / "config.md"
_INTRODUCTION = """\
# Config keys

<!-- Generated from ffcv_pipeline/training/config/__init__.py by: python -m tests.training.reference -->

The settings of [`ffcv-pipeline train`](training.md). Each can stand in a YAML file under its section, or on the command
line as `--section.key=value`. A switch is 0, 1, true or false, and `none` unsets a key. The last column marks the keys
that may change when a run is resumed.
"""


def render() -> str:
    lines = [_INTRODUCTION.rstrip()]
    for section in Config.model_fields:
        lines += ["", f"## {section}", "", "| key | default | meaning | may change |", "|---|---|---|---|"]
        for name, field in KEYS.items():
            if name.startswith(f"{section}."):
                default = int(field.default) if isinstance(field.default, bool) else field.default
                default = ",".join(map(str, default)) if isinstance(default, tuple) else default
                meaning = field.description
                if get_origin(field.annotation) is Literal:
                    meaning += f" One of {', '.join(f'`{choice}`' for choice in get_args(field.annotation))}."
                cells = (
                    f"`{name}`",
                    "" if default is None else f"`{default}`",
                    meaning,
                    "yes" * may_change_on_resume(name),
                )
                lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    PAGE.write_text(render())
