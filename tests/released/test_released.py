"""What a release stored still opens, and a program written for it still runs and gets the same batches."""

import json
from functools import cache
from pathlib import Path

import cv2
import numpy as np
import pytest

from ffcv_pipeline.fields import JSONField
from ffcv_pipeline.loader import OrderOption
from ffcv_pipeline.reader import Reader
from tests.released import annotation_cases, datasets, loader_cases, stage_cases, surface
from tests.released.batches import digest, load

RELEASES = sorted(path.parent for path in Path(__file__).parent.glob("*/surface.json"))
TABLES = [
    stage_cases.CASES,
    loader_cases.CASES,
    annotation_cases.CASES,
    loader_cases.cases_of(annotation_cases.SETTINGS),
]
CASES = {name: case for table in TABLES for name, case in table.items()}
SETTINGS = loader_cases.SETTINGS | annotation_cases.SETTINGS
_PAD = [
    f"/objects/{name}/parameters: the default of pad was True, and is None" for name in ("ImageNetLoader", "Loader")
]
_VERIFY = [
    f"/objects/{name}/parameters: the default of verify was False, and is None" for name in ("ImageNetLoader", "Loader")
]
_CROPS = {"crop_ratio": 224 / 256, "flip": True, "ratio": (0.75, 4 / 3), "scale": (0.08, 1.0)}
CORRECTED = json.loads(Path(__file__).with_name("corrected.json").read_text())
# Changes to a release's surface. README.md gives the reason for each, and the way back.
DELIBERATE_CHANGES = {
    "0.1.0": [
        # None acts as False did, unless the new --shard is given.
        *(f"/commands/write/{flag}/default was 'False', and is 'None'" for flag in ("--force", "--if-needed")),
        *(
            f"/objects/{name}/parameters: the default of distributed was False, and is None"
            for name in ("ImageNetLoader", "Loader")
        ),
        *_PAD,
        *_VERIFY,
    ],
    "0.2.0": [
        "/commands/write/--upright/default was 'False', and is 'None'",
        *_PAD,
        *_VERIFY,
        *(
            f"/objects/imagenet_loader/parameters: the default of {name} was {value}, and is None"
            for name, value in _CROPS.items()
        ),
    ],
}


def recorded(release, kind):
    return json.loads((release / f"{kind}.json").read_text())


def each(kind):
    entries = [(release, *entry) for release in RELEASES for entry in recorded(release, kind).items()]
    ids = [f"{release.name}-{name}" for release, name, _ in entries]
    return pytest.mark.parametrize(("release", "name", "expected"), entries, ids=ids)


each_release = pytest.mark.parametrize("release", RELEASES, ids=lambda release: release.name)


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    return cache(lambda release: datasets.unpack(release, tmp_path_factory.mktemp("released")))


def test_every_case_has_been_recorded():
    assert set(CASES) == {name for release in RELEASES for name in recorded(release, "batches")}
    assert len(CASES) == sum(map(len, TABLES))


@each("batches")
def test_a_seed_gives_the_same_batches(files, release, name, expected):
    assert digest(CASES[name](files(release))) == CORRECTED.get(name, expected)


@each("states")
def test_a_saved_state_resumes(files, release, name, expected):
    assert expected["state"]["position"] > 0
    assert digest(loader_cases.resumed(SETTINGS[name], files(release), expected["state"])) == expected["resumed"]
    assert loader_cases.saved_state(SETTINGS[name], files(release)) == expected["state"]


@each("written")
def test_the_writer_makes_the_same_bytes(tmp_path, release, name, expected):
    assert datasets.written_digests(name, tmp_path) == expected


def test_stored_files_give_back_their_samples(files):
    release = RELEASES[0]
    for name, path in files(release).items():
        described, samples = datasets.DATASETS[name]()
        reader = Reader(path, {"text": datasets.TextField} if name == "custom" else None)
        assert (list(reader.field_names), len(reader)) == (list(described), len(samples))
        assert reader.class_names == (datasets.CLASS_NAMES if name == "mixed" else None)
        for number, sample in enumerate(samples):
            for field, value, stored in zip(described, sample, reader[number], strict=True):
                if field == "image" and name not in datasets.WITHOUT_JPEGS:
                    assert cv2.PSNR(value, np.ascontiguousarray(stored)) > 30
                elif field == "text":
                    assert bytes(stored.tolist()).decode().strip() == value
                else:
                    assert np.array_equal(value, stored)
    batch = next(iter(load(files(release)["values"], {}, indices=[4])))
    assert JSONField.unpack(batch[3]) == [{"n": 4, "name": "é"}]


def test_stored_annotations_come_back(files):
    path = files(RELEASES[1])["annotated"]
    for number, (image, *annotations) in enumerate(Reader(path)):
        original, *expected = annotation_cases.annotated_sample(number)
        assert cv2.PSNR(original, np.ascontiguousarray(image)) > 30
        assert all(np.array_equal(*pair) for pair in zip(annotations, expected, strict=True))
    loader = load(path, {"image": None, "mask": None, "boxes": None, "points": None}, order=OrderOption.SEQUENTIAL)
    texts = [text for batch, _ in loader for text in batch]
    assert texts == [annotation_cases.annotated_sample(number)[-1] for number in range(datasets.COUNT)]


def test_stored_shards_are_one_dataset(files):
    reader = Reader(files(RELEASES[1])["shards"])
    assert (len(reader), reader.class_names) == (datasets.COUNT, ["class0", "class1", "class2"])
    for image, label in reader:
        number = len(image) - 20
        assert label == number % 3 and np.array_equal(image, datasets.picture(number, 20 + number, 40 - number))


@each_release
def test_the_public_surface_has_only_grown(files, release):
    now = json.loads(json.dumps(surface.describe(files(release))))
    assert sorted(surface.breaks(recorded(release, "surface"), now)) == sorted(DELIBERATE_CHANGES.get(release.name, []))


@pytest.mark.parametrize(
    ("later", "problem"),
    [
        (lambda a, b=1, d=0, *, c=2, e=0: 0, None),
        (lambda a=0, b=1, c=2: 0, None),
        (lambda a, *, c=2: 0, "b is gone"),
        (lambda a, d=0, b=1, *, c=2: 0, "b is no longer argument 2"),
        (lambda a, *, b=1, c=2: 0, "b is no longer argument 2"),
        (lambda a, /, b=1, *, c=2: 0, "a can no longer be given by name"),
        (lambda a, b=3, *, c=2: 0, "the default of b was 1, and is 3"),
        (lambda a, b=1, *, c=2, d: 0, "d is new, and has no default"),
    ],
)
def test_a_changed_signature_is_noticed(later, problem):
    old, new = ({"parameters": surface.parameters(function)} for function in (lambda a, b=1, *, c=2: 0, later))
    assert surface.breaks(old, new) == ([f"/parameters: {problem}"] if problem else [])


def test_a_lost_name_and_a_changed_default_are_noticed():
    old = {"--a": {"default": "1", "choices": ["x", "y"]}, "--b": {}}
    new = {"--a": {"default": "2", "choices": ["x", "z"]}, "--c": {}}
    assert surface.breaks(old, new) == ["/--b is gone", "/--a/default was '1', and is '2'", "/--a/choices has lost y"]
