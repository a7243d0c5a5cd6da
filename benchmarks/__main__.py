"""Speed and fidelity beside FFCV, DALI and torchvision: `python -m benchmarks [SECTION...]`.

The photos come from $IMAGENET_DIR. Each section runs in a process of its own and prints a Markdown table.
"""

import argparse
import importlib
import os
import subprocess
import sys
from pathlib import Path

from benchmarks.data import Data

SECTIONS = (
    "loading",
    "in_place",
    "packing",
    "starting",
    "writing",
    "gil",
    "stages",
    "augmenting",
    "annotations",
    "shapes",
    "scale",
    "files",
    "remote",
    "folders",
    "dataloader",
    "pixels",
    "fidelity",
    "agreement",
)


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("sections", nargs="*", metavar="SECTION", help=f"of {', '.join(SECTIONS)}; all by default")
    parser.add_argument("--work", type=Path, default=Path("data/bench"), help="for about 8 GB of files")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--quick", action="store_true", help="a short run of in_place")
    arguments = parser.parse_args()
    if unknown := set(arguments.sections) - set(SECTIONS):
        parser.error(f"there is no section {unknown.pop()}")

    if len(arguments.sections) == 1:
        section = arguments.sections[0]
        print(f"\n## {section}\n", flush=True)
        data = Data(os.environ.get("IMAGENET_DIR"), arguments.work, arguments.quick)
        importlib.import_module(f"benchmarks.{section}").run(data, arguments.rounds)
        return
    from ffcv_pipeline.profiling.session import describe_machine

    print(describe_machine(None), flush=True)
    options = [
        "--work",
        str(arguments.work),
        "--rounds",
        str(arguments.rounds),
        *(["--quick"] if arguments.quick else []),
    ]
    commands = [[sys.executable, "-m", "benchmarks", section, *options] for section in arguments.sections or SECTIONS]
    sys.exit(max(abs(subprocess.call(command)) for command in commands))


if __name__ == "__main__":
    main()
