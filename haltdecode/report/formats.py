"""Each `--format`, and the folder that `--out` writes."""

import json
import warnings
from pathlib import Path

from haltdecode.model.outcome import Outcome
from haltdecode.report import documents, prometheus, rows


def render(result: Outcome, form: str) -> str:
    if form == "json":
        return json.dumps(result.to_dict(), indent=2) + "\n"
    if form == "csv":
        return rows.csv(result.findings)
    if form == "markdown":
        return documents.markdown(result)
    if form == "prometheus":
        return prometheus.metrics(result)
    from haltdecode.report import terminal

    return terminal.as_text(result, for_terminal=True)


def write_folder(result: Outcome, folder: Path) -> None:
    from haltdecode.report.plots import Plots

    plots = Plots(result)
    for name, form in (
        ("findings.json", "json"),
        ("findings.csv", "csv"),
        ("report.md", "markdown"),
    ):
        (folder / name).write_text(render(result, form), "utf-8", errors="backslashreplace")
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # a host's name in a script that the font lacks
        plots.kinds().savefig(folder / "incidents_by_kind.png")
        plots.timeline().savefig(folder / "timeline.png")
