"""The report for a terminal: the root cause and its remedy, and then the table."""

import io
import shutil
import sys
from collections.abc import Iterable

from rich import box
from rich.console import Console, RenderableType
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from haltdecode.model.outcome import Outcome
from haltdecode.report import rows
from megascale._common.text import one_line, printable

_MAX_ROWS = 30
_QUOTED_LINES, _QUOTED_CHARS = 4, 440
_MAX_WIDTH = 120
_IN_THE_EVIDENCE = ("detail", "message")  # fields that would only repeat it
_SHORT_HEADINGS = {"Rank": "#", "Incidents": "Count"}


def render(parts: Iterable[RenderableType], for_terminal: bool) -> str:
    """To a string, since rich would answer a closed pipe by exiting with a status of its own."""
    is_terminal = for_terminal and sys.stdout.isatty()
    width = min(shutil.get_terminal_size().columns, _MAX_WIDTH) if for_terminal else 100
    out = io.StringIO()
    console = Console(
        file=out, width=max(width, 40), force_terminal=is_terminal, force_jupyter=False
    )
    for part in parts:
        console.print(part)
    return "".join(f"{line.rstrip()}\n" for line in out.getvalue().splitlines())


def pairs(items: Iterable[tuple[str, str]]) -> RenderableType:
    grid = Table.grid(padding=(0, 2))
    grid.add_column(style="bold", no_wrap=True)
    grid.add_column(overflow="fold")
    for name, value in items:
        grid.add_row(Text(one_line(name)), Text(one_line(value)))
    return Padding(grid, (0, 0, 0, 2))


def as_text(result: Outcome, for_terminal: bool = False) -> str:
    root = result.root_cause
    colour = "bold"
    if root:
        colour = "bold yellow" if root.secondary else "bold red"
    parts: list[RenderableType] = [Text(one_line(rows.headline(result)), colour)]
    if facts := rows.facts(result) + [("Note", note) for note in result.notes]:
        parts.append(pairs(facts))
    if result.chain:
        parts += ["", Text("What happened", "bold"), pairs(rows.chain(result))]
    if root:
        parts += ["", Text("Evidence", "bold")]
        for line in root.evidence[:_QUOTED_LINES]:
            text = line.text
            if len(text) > _QUOTED_CHARS:
                text = f"{text[:180]} [...] {text[-250:]}"
            parts += [
                Padding(
                    Text(one_line(f"{line.file}:{line.line}"), "cyan", overflow="fold"),
                    (0, 0, 0, 2),
                ),
                Padding(Text(one_line(text), overflow="fold"), (0, 0, 0, 4)),
            ]
        if fields := [pair for pair in root.fields.items() if pair[0] not in _IN_THE_EVIDENCE]:
            parts += ["", Text("Fields", "bold"), pairs(fields)]
        parts += ["", *_table(result)]
    if result.not_covered:
        parts += ["", Text("Not covered by this evidence", "bold")]
        parts += [Padding(Text(one_line("; ".join(result.not_covered))), (0, 0, 0, 2))]
    return render(parts, for_terminal)


def _table(result: Outcome) -> list[RenderableType]:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    summary = rows.summary(result.findings)
    for name in rows.SUMMARY_HEADER:
        is_number = name in ("Rank", "Incidents")
        table.add_column(
            _SHORT_HEADINGS.get(name, name),
            justify="right" if is_number else "left",
            overflow="fold",
            no_wrap=is_number or name == "Action",
        )
    for row in summary[:_MAX_ROWS]:
        table.add_row(*(Text(printable(cell)) for cell in row))
    if (more := len(summary) - _MAX_ROWS) > 0:
        return [table, Text(f"and {more:,} more: see --format csv.")]
    return [table]
