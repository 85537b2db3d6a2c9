"""The page, the figures and the tables, with names that must stay text."""

import base64
import html.parser
import io
import json
import shutil
import subprocess
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

import fitjax as fj
from fitjax.report import tables
from fitjax.report.summary import Row, Table

COLUMN, TARGET = "<script>a()</script>", "$\\bad{$ & _"
LABELS = ('"><img src=//x>', "=1+1\x1b 漢")
AWKWARD = r"[a] 50% & $x_1^2$ #{~}\input|<b>*"


class Page(html.parser.HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.links, self.text = set(), [], ""
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


@pytest.fixture(scope="module")
def study(binary, tmp_path_factory):
    x, y = binary
    frame = pd.DataFrame({COLUMN: x[:, 0], "b": x[:, 1], TARGET: np.array(LABELS)[y]})
    out = tmp_path_factory.mktemp("study")
    return fj.sweep(
        fj.Linear(), frame, grid={"l2": [0, 0.1, 1]}, learning_rate=0.05, test=0.2, out=out
    )


def test_the_page_needs_nothing_outside_and_names_stay_text(study):
    page = Page((study.path / "report.html").read_text())
    assert not page.tags & {"script", "iframe", "object"}
    assert all(link.startswith("data:") for link in page.links)
    for words in (LABELS[0], study.diagnosis.headline, study.diagnosis.command, "Dense_0/kernel"):
        assert words in page.text
    assert f"{study.results['test']['loss']:.3f}" in page.text

    images = [base64.b64decode(link.partition(",")[2]) for link in page.links if "svg" in link]
    drawn = [ElementTree.fromstring(image) for image in images]
    assert len(drawn) == len(study.figures()) >= 7
    assert COLUMN in {text for image in drawn for text in image.itertext()}


def test_a_saved_study_gives_the_same_page_and_diagnosis(study, tmp_path, capsys):
    from fitjax import cli

    assert cli.main(["report", str(study.path), "--output", str(tmp_path / "a.html")]) == 0
    assert (tmp_path / "a.html").read_bytes() == (study.path / "report.html").read_bytes()
    assert str(fj.diagnose(study.path)) == str(fj.diagnose(study))
    assert (
        json.loads((study.path / "results.json").read_text())["diagnosis"]["verdict"] == "good_fit"
    )
    assert "good fit" in fj.load(study.path).report(tmp_path / "model.html").read_text()
    with pytest.raises(fj.InputError, match=r"ends in \.html"):
        study.report(study.path / "results.json")


def test_figures_are_matplotlibs_and_draw_the_studys_numbers(study, tmp_path):
    figures, summary = study.figures(), study.summary()
    assert all(isinstance(figure, Figure) for figure in (*figures.values(), study.plot()))
    assert figures["by_l2"].axes[0].lines[0].get_ydata().tolist() == summary.loss.tolist()
    counts = [int(text.get_text()) for text in figures["confusion"].axes[0].texts]
    assert sum(counts) == 128
    assert (counts[0] + counts[3]) / 128 == pytest.approx(
        summary.accuracy[summary.loss.argmin()], abs=0.01
    )
    assert all(path.read_bytes().startswith(b"%PDF") for path in study.save_figures(tmp_path))


def test_a_notebook_gets_a_fragment_and_odd_runs_still_draw(study, regression):
    assert not Page(study._repr_html_()).tags & {"html", "body", "script"}
    for settings in ({"epochs": 1, "validation": None}, {"learning_rate": 1e9, "optimizer": "sgd"}):
        run = fj.fit(fj.Linear(), *regression, **settings)
        assert run.diagnosis.headline in Page(run._html(brief=False)).text


def test_tables_hold_the_summarys_numbers(study):
    summary = study.summary()
    pd.testing.assert_series_equal(pd.read_csv(io.StringIO(study.table("csv"))).loss, summary.loss)
    mean, half = summary.loss[2], summary.loss_high[2] - summary.loss[2]
    assert f"| 1 | {mean:.3f} ± {half:.3f} |" in (study.path / "table.md").read_text()
    assert rf"1 & ${mean:.3f} \pm {half:.3f}$ &" in (study.path / "table.tex").read_text()


TABLE = Table(
    [AWKWARD], ["loss"], [Row(m, [AWKWARD], ["1.20e+09 ± 3.0e-07"], "", False) for m in "*="], 0
)


def test_names_stay_text_in_markdown():
    from markdown_it import MarkdownIt

    page = Page(MarkdownIt().enable("table").render(tables.markdown(TABLE)))
    assert page.text.count(AWKWARD) == 3
    assert "b" not in page.tags


def test_names_stay_text_in_latex():
    escaped = (
        r"{[}a{]} 50\% \& \$x\_1\textasciicircum{}2\$ \#\{\textasciitilde{}\}\textbackslash{}input"
        r"\textbar{}\textless{}b\textgreater{}{*}"
    )
    assert rf"{escaped} & $1.20 \times 10^{{9}} \pm 3.0 \times 10^{{-7}}$ &" in tables.latex(TABLE)


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_latex_compiles(tmp_path):
    start = r"\documentclass{article}\usepackage{booktabs}\begin{document}"
    (tmp_path / "t.tex").write_text(f"{start}\n{tables.latex(TABLE)}\\end{{document}}")
    process = subprocess.run(["pdflatex", "-halt-on-error", "t"], cwd=tmp_path, capture_output=True)
    assert process.returncode == 0, process.stdout
