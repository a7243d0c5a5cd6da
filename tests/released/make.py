"""Records what a release does: `python -m tests.released.make CHECKOUT VERSION [ROOT]`. See README.md."""

import json
import lzma
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path


def main(checkout, version, root=None):
    # Nothing above has imported the package, so the checkout's copy is the one that the imports below find.
    checkout = Path(checkout).resolve()
    sys.path.insert(0, str(checkout))
    import ffcv_pipeline

    sys.path.pop(0)
    if Path(ffcv_pipeline.__file__).parents[1] != checkout:
        sys.exit(f"{checkout} holds no ffcv_pipeline. Give the root of a checkout of the release.")
    folder = Path(root or Path(__file__).parent) / version
    folder.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        record(folder, checkout, Path(scratch))


def record(folder, checkout, scratch):
    from tests.released import datasets, loader_cases, surface
    from tests.released.batches import digest

    def save(name, content):
        (folder / f"{name}.json").write_text(_as_json(content) + "\n")

    writers, written, cases, settings = ADDED_BY[folder.name](checkout, scratch)
    for name, write in writers.items():
        packed = folder / f"{name}.ffcv.xz"
        if not packed.exists():  # Another OpenCV would write other JPEGs, and so change every digest.
            packed.write_bytes(lzma.compress(write(scratch / f"new_{name}.ffcv").read_bytes()))
    files = datasets.unpack(folder, scratch)
    save("written", {name: datasets.written_digests(name, scratch) for name in written})
    save("batches", {name: digest(run(files)) for name, run in cases.items()})
    states = {name: loader_cases.saved_state(setting, files) for name, setting in settings.items()}
    rests = {name: digest(loader_cases.resumed(settings[name], files, state)) for name, state in states.items()}
    save("states", {name: {"state": states[name], "resumed": rests[name]} for name in states})
    save("surface", surface.describe(files))


def _first(checkout, scratch):
    from tests.released import datasets, loader_cases, stage_cases

    writers = {name: partial(datasets.write, name) for name in datasets.DATASETS}
    return writers, datasets.WITHOUT_JPEGS, stage_cases.CASES | loader_cases.CASES, loader_cases.SETTINGS


def _second(checkout, scratch):
    from tests.released import annotation_cases as added
    from tests.released.loader_cases import cases_of

    source = added.write_class_folders(scratch / "classes")

    def write_shard(index, path):
        options = ["--shard", f"{index}/2", "--compress-probability", "0"]
        subprocess.run(
            [sys.executable, "-m", "ffcv_pipeline", "write", source, path, *options], cwd=checkout, check=True
        )
        return path

    writers = {"annotated": partial(added.write_annotated, write_mode="proportion")}
    writers |= {f"shard{index}": partial(write_shard, index) for index in range(2)}
    return writers, [], added.CASES | cases_of(added.SETTINGS), added.SETTINGS


# Each gives how to write the release's files, the files whose bytes are pinned, its cases, and its settings to resume.
ADDED_BY = {"0.1.0": _first, "0.2.0": _second}


def _as_json(value, indent=""):
    """A line for each entry that is short enough, so that a difference is easy to read."""
    if not isinstance(value, dict) or len(json.dumps(value)) < 200:
        return json.dumps(value)
    lines = (f"{indent} {json.dumps(key)}: {_as_json(item, indent + ' ')}" for key, item in value.items())
    return "{\n" + ",\n".join(lines) + f"\n{indent}}}"


if __name__ == "__main__":
    main(*sys.argv[1:])
