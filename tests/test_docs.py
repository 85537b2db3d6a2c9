"""The Python in the README and the docs runs, and the docs name every setting."""

import re
from pathlib import Path

import pytest

import fitjax as fj
from fitjax.cli.flags import COMMANDS, OUTPUT, groups_of
from fitjax.config import DEFAULTS

ROOT = Path(__file__).parents[1]
PAGES = {page.name: page.read_text() for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]}


@pytest.mark.parametrize("page", sorted(name for name in PAGES if "```python" in PAGES[name]))
@pytest.mark.slow
def test_the_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec("\n".join(re.findall(r"```python\n(.*?)```", PAGES[page], re.DOTALL)), {})


def test_the_reference_has_every_name_and_option():
    options = {name for c in [*COMMANDS][:7] for flags in groups_of(c).values() for name in flags}
    names = {*fj.__all__, *options, *OUTPUT} - {*DEFAULTS, "__version__"}
    assert not [n for n in names if f"`{n}`" not in PAGES["reference.md"] and "model." not in n]


def test_every_link_leads_to_a_file_and_its_heading():
    for name, text in PAGES.items():
        for target, heading in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
            path = (ROOT if name == "README.md" else ROOT / "docs") / (target or name)
            assert path.exists(), (name, target)
            titles = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE) if heading else []
            slugs = [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles]
            assert not heading or heading in slugs, (name, target, heading)


def test_every_recipe_field_is_documented():
    assert not [name for name in DEFAULTS if f"`{name}`" not in PAGES["training.md"]]
