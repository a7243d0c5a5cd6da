"""The Python shown in the docs runs, their links lead somewhere, and they explain everything public."""

import re
import shutil
from pathlib import Path

import pytest

from tests import api_reference

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
# The generated reference has every name by construction, so it is no evidence that the manual introduces one.
MANUAL = [page for page in PAGES if page != api_reference.PAGE]


def blocks(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page)], ids=lambda page: page.name)
def test_the_code_runs(page, small_imagenet, tmp_path, monkeypatch):
    shutil.copytree(small_imagenet / "data", tmp_path / "data")
    shutil.copytree(small_imagenet / "imagenet", tmp_path / "imagenet")
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "__main__"}
    for block in blocks(page):
        exec(compile(block, page.name, "exec"), namespace)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w\- ]", "", title).lower().replace(" ", "-") for title in titles]


def test_the_readme_lists_every_page():
    assert [page.name for page in PAGES[1:] if f"](docs/{page.name})" not in PAGES[0].read_text()] == []


def test_the_api_reference_is_current():
    assert api_reference.PAGE.read_text() == api_reference.render(), "Run: python -m tests.api_reference"


def introduced(text):
    """The names that begin a piece of inline code, in a paragraph or a table row that also has words about it."""
    text = re.sub(r"^```.*?^```|<!--.*?-->|^#[^\n]*", "", text, flags=re.MULTILINE | re.DOTALL)
    passages = re.split(r"\n\n|\n(?=\||- )", text)
    explaining = [passage for passage in passages if re.search(r"[a-z]{2}", re.sub(r"`[^`]*`", "", passage))]
    pieces = [piece for passage in explaining for piece in re.findall(r"`([^`]*)`", passage)]
    return {name for piece in pieces for name in re.match(r"[\w.]*", piece)[0].split(".")}


def test_the_manual_introduces_every_public_name():
    known = set().union(*(introduced(page.read_text()) for page in MANUAL))
    assert sorted({name for _, names in api_reference.public_names() for name in names} - known) == []


@pytest.mark.parametrize(
    ("text", "counts"),
    [
        ("`Random` shuffles the samples.", True),
        ("Give `order.Random(loader)` to shuffle.", True),
        ("| `Random` | shuffles |\n| `Other` | |", True),
        ("Random crops are drawn for each sample.", False),
        ("`RandomCrop` pads first.", False),
        ("Pass `order=Random` too.", False),
        ("| `Other` | shuffles |\n| `Random` | |", False),
        ("Some words.\n\n`Random`, `Other`", False),
        ("## The `Random` order", False),
        ("<!-- `Random` shuffles -->", False),
        ("```python\n# `Random` shuffles\nRandom()\n```", False),
    ],
)
def test_a_word_that_merely_occurs_introduces_nothing(text, counts):
    assert ("Random" in introduced(text)) == counts


def test_the_reference_shows_signatures_arguments_and_members():
    class Shift:
        """Moves an image.

        Args:
            right, down: In pixels, and so
                whole numbers.
        """

        def __init__(self, right: int, down: int = 0, *, _hidden=None): ...

        @property
        def distance(self):
            """In pixels."""

        def undo(self, twice=False):
            """Moves it back."""

    assert api_reference.entry("Shift", Shift).split("\n\n") == [
        "### Shift",
        "`Shift(right, down=0)`",
        "Moves an image.",
        "Args:",
        "- `right`, `down`: In pixels, and so whole numbers.",
        "**`Shift.distance`**",
        "In pixels.",
        "**`Shift.undo(twice=False)`**",
        "Moves it back.",
    ]
