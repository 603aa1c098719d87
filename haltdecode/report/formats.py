"""Each `--format`, and the folder that `--out` writes."""

import json
import warnings

from haltdecode.model.outcome import Outcome
from haltdecode.report import documents, prometheus, rows
from megascale._common.output import StrPath, staged_folder

_FILES = {"findings.json": "json", "findings.csv": "csv", "report.md": "markdown"}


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


def write_folder(result: Outcome, folder: StrPath) -> None:
    from haltdecode.report.plots import Plots

    plots = Plots(result)
    with staged_folder(folder) as stage, warnings.catch_warnings():
        for name, form in _FILES.items():
            (stage / name).write_text(render(result, form), "utf-8", errors="backslashreplace")
        warnings.filterwarnings("ignore", "Glyph")  # a host's name in a script that the font lacks
        plots.kinds().savefig(stage / "incidents_by_kind.png")
        plots.timeline().savefig(stage / "timeline.png")
