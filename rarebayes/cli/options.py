"""Options that the commands share, and the delivery of a result."""

import secrets
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from rarebayes.files.replacing import destination

if TYPE_CHECKING:
    from rarebayes.models.display import Printable

File = Annotated[Path, typer.Argument(help="A CSV, TSV, Excel, Parquet, Stata or SPSS file.")]
Sheet = Annotated[str | None, typer.Option(help="The sheet of a workbook.")]
Encoding = Annotated[str, typer.Option(help="The encoding of a text file.")]
Design = Annotated[
    str, typer.Option(help="Such as 'ForcedResponse(yes=1/6, no=1/6)'; a value may name a column.")
]
Codes = Annotated[str | None, typer.Option(help="Other answer codes: 1=yes,2=no,-99=missing.")]
Seed = Annotated[int | None, typer.Option(min=0, help="The random seed; by default a new one.")]
Output = Annotated[Path | None, typer.Option(help="Write the result as .csv or .json.")]
Report = Annotated[Path | None, typer.Option(help="Write a self-contained .html report.")]
Draws = Annotated[Path | None, typer.Option(help="Write the draws as ArviZ netCDF (.nc).")]

UTF8 = "utf-8-sig"


def recorded_seed(seed: int | None) -> int:
    """Return a seed that a report can record, so that any run can be repeated."""
    return secrets.randbelow(10**9) if seed is None else seed


class Outputs:
    """The files that a command will write. Make it first, so that a bad path costs no waiting."""

    def __init__(
        self,
        source: Path | None,
        output: Path | None = None,
        report: Path | None = None,
        draws: Path | None = None,
    ) -> None:
        self._data = [
            output_path(option, path, suffixes, source)
            for option, path, suffixes in (
                ("--output", output, (".csv", ".json")),
                ("--draws", draws, (".nc",)),
            )
            if path
        ]
        self._report = report and output_path("--report", report, (".html", ".htm"), source)

    def deliver(self, result: "Printable", checks: Sequence["Printable"] = ()) -> None:
        """Print a result and the checks of it, and write the files."""
        print(*(result, *checks), sep="\n\n")
        for path in self._data:
            from rarebayes.files.saving import save

            save(result, path)
        if self._report:
            from rarebayes.files.html_report import report

            report(result, self._report, checks=checks)


def output_path(option: str, path: Path, suffixes: tuple[str, ...], source: Path | None) -> Path:
    path = destination(option, path, suffixes)
    if source and source.exists() and path.exists() and path.samefile(source):
        raise ValueError(f"{option}={str(path)!r} is the data file. Choose another name.")
    return path
