"""Matching a dataset's classes to a model's. tests/cli/test_eval.py has it through the command."""

import pytest
from timm.data import ImageNetInfo

from ffcv_pipeline.errors import DatasetError
from ffcv_pipeline.training.model.classes import imagenet_classes, match_classes

TIMM = ImageNetInfo()
WNIDS = TIMM.label_names()


def test_imagenets_classes_are_in_timms_order():
    assert [name.split()[0] for name in imagenet_classes()] == WNIDS
    assert imagenet_classes()[482] == "n02979186 cassette player"
    assert match_classes(WNIDS, imagenet_classes(), "data") == ()
    assert match_classes(TIMM.label_descriptions(), imagenet_classes(), "data") == ()


@pytest.mark.parametrize(
    "in_model", [imagenet_classes(), WNIDS, TIMM.label_descriptions()], ids=["ours", "ids", "words"]
)
@pytest.mark.parametrize(
    "names",
    [["n02979186", "n01440764"], ["n02979186_tape", "n01440764-fish"], ["Cassette_player", "tench, Tinca tinca"]],
)
def test_a_subset_of_imagenet_is_matched_by_wnid_or_name(names, in_model):
    assert match_classes(names, in_model, "data") == (482, 0)


def test_accents_match_however_the_file_system_composed_them():
    assert match_classes(["cafe\u0301"], ["thé", "café"], "data") == (1,)


def test_names_that_are_only_numbers_are_the_models_numbers():
    assert match_classes(["0", "1"], ["cat", "dog", "eel"], "data") == ()
    assert match_classes(sorted(map(str, range(11))), list("abcdefghijk"), "data") == (0, 1, 10, *range(2, 10))
    assert match_classes(["0", "1"], ["1", "0"], "data") == (1, 0)


@pytest.mark.parametrize(
    "names, in_model, unknown",
    [
        (["Katze", "Hund"], ["cat", "dog"], "Katze"),
        (["cat", "eel"], ["cat", "dog"], "eel"),
        (["1", "2"], ["cat", "dog", "eel"], "1"),
        (["0", "1", "2"], ["cat", "dog"], "2"),
        (["crane"], WNIDS, "crane"),
        (["CAT"], ["cat", "Cat"], "CAT"),
        (["n00000001 tench"], WNIDS, "n00000001 tench"),
    ],
)
def test_what_cannot_be_matched_is_refused(names, in_model, unknown):
    with pytest.raises(DatasetError, match=f"such as '{unknown}', match no single one"):
        match_classes(names, in_model, "data")
