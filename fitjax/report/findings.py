"""What a run, a study and a saved folder all offer: a diagnosis, figures and a report."""

import abc
import dataclasses
import functools
import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fitjax import files
from fitjax.analysis.diagnosis import Diagnosis
from fitjax.errors import InputError, MissingFileError, unknown

if TYPE_CHECKING:
    from matplotlib.figure import Figure

FIGURE_FORMATS = ("pdf", "svg", "png")


class Reported(abc.ABC):
    """All of it follows from the results, the diagnosis, and the numbers behind the figures."""

    @property
    @abc.abstractmethod
    def diagnosis(self) -> Diagnosis:
        """What `fitjax.diagnose` returns. It is worked out when first asked for."""

    @abc.abstractmethod
    def _contents(self) -> tuple[Mapping[str, Any], Mapping[str, Any]]:
        """The results, and the numbers behind the figures."""

    def figures(self) -> dict[str, "Figure"]:
        """Each of the report's figures, by name."""
        from fitjax.report import figures

        return {chart.name: chart.figure for chart in figures.charts(*self._plain_contents())}

    def plot(self) -> "Figure":
        """The loss curves. A study has those before and after, side by side."""
        from fitjax.report import curves

        results, exhibits = self._plain_contents()
        return curves.side_by_side(results, exhibits["curves"])

    def save_figures(self, folder: str | os.PathLike[str], format: str = "pdf") -> list[Path]:
        """Write each figure to a file of its own: `pdf`, `svg` or `png`."""
        from fitjax.report import style

        if format not in FIGURE_FORMATS:
            raise unknown("figure format", format, FIGURE_FORMATS)
        paths = []
        for name, figure in self.figures().items():
            paths.append(
                files.write_asked(
                    files.path_of(folder) / f"{name}.{format}", style.render(figure, format)
                )
            )
        return paths

    def report(self, path: str | os.PathLike[str] = "report.html") -> Path:
        """Write the report: one HTML file that needs no network."""
        if Path(path).suffix.lower() not in (".html", ".htm"):
            raise InputError(
                f"The report is a web page. Give a name that ends in .html, not {path}."
            )
        return files.write_asked(path, self._html(brief=False).encode())

    def _repr_html_(self) -> str | None:
        try:
            return self._html(brief=True)
        except InputError:  # a checkpoint has no results, so the notebook shows its `repr`
            return None

    def _html(self, brief: bool) -> str:
        from fitjax.report import page

        return page.render(*self._plain_contents(), brief=brief)

    def _plain_contents(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """As they would be read back from files, so that a saved run looks the same."""
        results, exhibits = self._contents()
        return tuple(
            files.plain(
                [{**results, "diagnosis": dataclasses.asdict(self.diagnosis)}, exhibits],
                strict=True,
            )
        )

    def _write_findings(self, folder: Path, with_report: bool = True) -> None:
        from fitjax.report import style

        results, exhibits = self._plain_contents()
        files.write(folder / "figures.json", json.dumps(exhibits).encode())
        if with_report:
            files.write(folder / "curves.png", style.render(self.plot(), "png"))
            self.report(folder / "report.html")
        # Last: it says that the run is finished.
        files.write(folder / "results.json", files.json_text(results).encode())


class Saved(Reported):
    """A finished run or study, read from its folder without its model or data."""

    def __init__(self, folder: Path) -> None:
        if folder.exists() and not folder.is_dir():
            raise InputError(f"{folder} is a file. Give the folder that a training command saved.")
        self.folder = folder

    @functools.cached_property
    def results(self) -> dict[str, Any]:
        return self._read("results.json", "diagnosis")

    @property
    def diagnosis(self) -> Diagnosis:
        return Diagnosis.from_dict(self.results["diagnosis"])

    def _contents(self) -> tuple[Mapping[str, Any], Mapping[str, Any]]:
        return self.results, self._read("figures.json", "curves")

    def _read(self, name: str, key: str) -> dict[str, Any]:
        try:
            content = json.loads((self.folder / name).read_bytes())
            content[key]
        except (FileNotFoundError, NotADirectoryError) as error:
            raise MissingFileError(
                f"{self.folder} is not a finished run: it has no {name}. Give a folder that `out` "
                "made, or run its command again to finish it."
            ) from error
        except (ValueError, KeyError, TypeError) as error:
            raise InputError(
                f"{self.folder / name} is damaged, or not from fitjax. Remove it, and run the "
                "command that made the folder again."
            ) from error
        return content
