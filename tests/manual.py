"""The Python blocks of the README and the manual run, and so do the examples in docstrings.

The name keeps this file out of a plain `pytest`. Run it with `pytest -n 2 tests/manual.py`, and
one page with `-k`. A page's blocks run in order, and share their variables.
"""

import doctest
import importlib
import re
import textwrap
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

import fpinn

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(r"^ *```py(?:thon)?\n(.*?)^ *```", re.DOTALL | re.MULTILINE)
# A block directly under one of these comments is left out.
EXCUSES = ("<!-- needs a cluster -->", "<!-- needs a GPU -->")
LONG_RUNS = {
    "families",
    "neural-l1",
    "pde-pinn",
    "tutorials/chaos",
    "tutorials/harvest-map",
    "tutorials/hidden-law",
    "tutorials/population",
    "tutorials/train-a-network",
    "tutorials/wu-baleanu",
}


def blocks_of(page):
    """Each block, with empty lines before it, so that a traceback names the line of the page."""
    text = page.read_text("utf-8")
    return [
        "\n" * text.count("\n", 0, block.start(1)) + textwrap.dedent(block[1])
        for block in BLOCK.finditer(text)
        if not text[: block.start()].rstrip().endswith(EXCUSES)
    ]


def pages():
    for page in [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]:
        name = page.relative_to(ROOT).with_suffix("").as_posix().removeprefix("docs/")
        marks = [pytest.mark.optimized] if name in LONG_RUNS else []
        if blocks_of(page):
            yield pytest.param(page, id=name, marks=marks)


def modules_with_examples():
    package = Path(fpinn.__file__).parent  # which need not be the checkout's
    for source in sorted(package.rglob("*.py")):
        if ">>> " in source.read_text("utf-8"):
            parts = source.relative_to(package.parent).with_suffix("").parts
            yield ".".join(parts).removesuffix(".__init__")


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    yield
    plt.close("all")


@pytest.mark.parametrize("page", list(pages()))
def test_page(page):
    variables = {"__name__": "__main__"}
    for block in blocks_of(page):
        exec(compile(block, page, "exec"), variables)


@pytest.mark.parametrize("module", list(modules_with_examples()))
def test_docstrings(module):
    failed, attempted = doctest.testmod(importlib.import_module(module))
    assert attempted and not failed
