"""The Python in the README and the docs runs, and the docs name every setting."""

import re
from pathlib import Path

import pytest

from fitjax.config import DEFAULTS

ROOT = Path(__file__).parents[1]
PAGES = {page.name: page.read_text() for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]}


@pytest.mark.parametrize("page", sorted(name for name in PAGES if "```python" in PAGES[name]))
def test_the_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec("\n".join(re.findall(r"```python\n(.*?)```", PAGES[page], re.DOTALL)), {})


def test_every_recipe_field_is_documented():
    assert not [name for name in DEFAULTS if f"`{name}`" not in PAGES["training.md"]]
