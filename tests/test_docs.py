"""The Python shown in the docs runs, their links lead somewhere, and they name everything public."""

import importlib
import inspect
import re
import shutil
from pathlib import Path

import pytest

import ffcv_pipeline

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page)], ids=lambda page: page.name)
def test_the_code_runs(page, small_imagenet, tmp_path, monkeypatch):
    shutil.copytree(small_imagenet / "data", tmp_path / "data")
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


def test_everything_public_is_documented():
    text = "".join(page.read_text() for page in PAGES)
    modules = ["", ".errors", ".fields", ".fields.decoders", ".loader", ".pipeline", ".presets", ".profiling"]
    modules += [".transforms", ".traversal_order"]
    names = {name for module in modules for name in importlib.import_module(f"ffcv_pipeline{module}").__all__}
    names |= set(inspect.signature(ffcv_pipeline.Loader).parameters)
    assert not {name for name in names if not re.search(rf"\b{name}\b", text)}
    assert all(f"docs/{page.name}" in PAGES[0].read_text() for page in PAGES[1:])
