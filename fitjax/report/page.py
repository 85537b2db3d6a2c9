"""The report as HTML. It holds no script, and asks for nothing outside itself."""

import base64
import functools
from collections.abc import Mapping
from typing import Any

import jinja2

from fitjax.config import DEFAULTS
from fitjax.report import curves, figures, sentences, style, summary
from fitjax.wording import number, setting_text

MOST_ROWS = {"tune": 10}
USUAL_ROWS = 40


def render(results: Mapping[str, Any], exhibits: Mapping[str, Any], brief: bool) -> str:
    """The whole page or, if `brief`, the verdict, table and curves for a notebook's cell."""
    sections: dict[str, list[dict[str, Any]]] = {}
    charts = (
        curves.charts(results, exhibits["curves"]) if brief else figures.charts(results, exhibits)
    )
    for chart in charts:
        # As an image, a figure can neither run anything nor restyle the page.
        image = base64.b64encode(style.render(chart.figure, "svg")).decode()
        is_small = chart.figure.get_figwidth() < style.WIDTH
        sections.setdefault(chart.section, []).append(
            {**chart._asdict(), "image": image, "is_small": is_small}
        )
    most = MOST_ROWS.get(results["command"], USUAL_ROWS)
    return _template().render(
        brief=brief,
        results=results,
        exhibits=exhibits,
        diagnosis=results["diagnosis"],
        sections=sections,
        table=summary.summary_table(results, most) if "summary" in results else None,
        note=summary.NOTE,
        say=sentences,
        recipe={
            name: setting_text(value)
            for name, value in results["recipe"].items()
            if value != DEFAULTS[name] or name in ("optimizer", "learning_rate", "patience")
        },
    )


@functools.cache
def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("fitjax.report", "templates"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"number": number, "count": "{:,}".format}
    return environment.get_template("report.html")
