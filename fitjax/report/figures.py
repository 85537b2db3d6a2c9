"""Every figure of a run or study, in the report's order."""

from collections.abc import Iterator, Mapping
from typing import Any

from fitjax.report import comparisons, curves, inspection
from fitjax.report.style import Chart


def charts(results: Mapping[str, Any], exhibits: Mapping[str, Any]) -> Iterator[Chart]:
    yield from curves.charts(results, exhibits["curves"])
    if "summary" in results:
        yield from comparisons.charts(results)
    yield from inspection.charts(results, exhibits)
