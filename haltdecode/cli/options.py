"""The arguments, options and warnings that several subcommands share."""

import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING

import click

from megascale._common.command import UNUSABLE
from megascale._common.text import one_line

if TYPE_CHECKING:
    from haltdecode.model.findings import Problem
    from haltdecode.model.outcome import Outcome

FAULT_FOUND = 1
_MAX_WARNINGS = 20

paths = click.argument("paths", nargs=-1, metavar="PATH...")
inventory = click.option(
    "--inventory", metavar="CSV", help="A list of the fleet, with columns `host` and `rack`."
)
signatures = click.option(
    "--signatures", multiple=True, metavar="TOML", help="A file of your own error patterns."
)


def is_interactive() -> bool:
    return sys.stdin is None or sys.stdin.isatty()


def or_stdin(given: tuple[str, ...]) -> list[str]:
    if not given and is_interactive():
        raise click.UsageError("Give a file or a folder of logs, or pipe a log in.")
    return list(given) or ["-"]


def exit_status(result: "Outcome") -> int:
    """A scrape in which we know no metric shows nothing, so it alone can't give a clean result."""
    if result.findings:
        return FAULT_FOUND
    unusable = {problem.file for problem in result.problems if problem.kind == "unknown_metrics"}
    return UNUSABLE if unusable.issuperset(result.files) else 0


def say(message: str) -> None:
    click.echo(one_line(message), err=True)


def warn(problems: Sequence["Problem"]) -> None:
    for problem in problems[:_MAX_WARNINGS]:
        say(f"haltdecode: warning: {problem.file}: {problem.message}")
    if (more := len(problems) - _MAX_WARNINGS) > 0:
        say(f"haltdecode: warning: and {more:,} more, listed by --format json.")
