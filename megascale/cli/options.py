"""Options that several commands share."""

from collections.abc import Callable
from typing import Any, TypeVar

import click

F = TypeVar("F", bound=Callable[..., Any])


def _all(*options: Callable[[Any], Any]) -> Callable[[F], F]:
    def apply(function: F) -> F:
        for option in reversed(options):
            function = option(function)
        return function

    return apply


paths = click.argument("paths", nargs=-1, required=True, metavar="PATH...")

link = _all(
    click.option(
        "--machine",
        metavar="NAME",
        help="The machine type or chip, such as ct6e-standard-8t or v5p, if the input lacks it.",
    ),
    click.option(
        "--link-gbps",
        type=float,
        metavar="N",
        help="The rate of a host's network link, in Gbps each way.",
    ),
    click.option(
        "--cores-per-host", type=int, metavar="N", help="How many devices share a host's link."
    ),
    click.option(
        "--step-module",
        metavar="NAME",
        help="The jitted function that makes a step. Default: the main one that repeats.",
    ),
)

reading = _all(
    link,
    click.option(
        "--run", metavar="NAME", help="Which of the folder's captures to read. Default: the newest."
    ),
    click.option("--hlo", metavar="DIR", help="The job's XLA dump, if the profile lacks its HLO."),
    click.option(
        "--jobs",
        type=click.IntRange(1),
        metavar="N",
        help="How many threads read files. Default: one a core, up to 8, or 1 for a small capture.",
    ),
    click.option(
        "--no-cache", is_flag=True, help="Read every file again, and keep nothing for the next run."
    ),
    click.option("--ray", metavar="ADDRESS", help="Read the hosts on this Ray cluster."),
)


part = _all(
    click.option(
        "--steps",
        metavar="N|A-B",
        help="Analyse only N steps from the middle, or steps A to B, counted from 0.",
    ),
    click.option("--window", metavar="START-END", help="Analyse only these milliseconds."),
)


def _parse_runs(_context: object, _option: object, given: tuple[str, ...]) -> dict[str, float]:
    runs = {}
    for text in given:
        name, _, number = text.rpartition("=")
        top, is_fraction, bottom = number.partition("/")
        try:
            runs[name.removeprefix("%")] = float(top) / (float(bottom) if is_fraction else 1)
        except (ValueError, ZeroDivisionError):
            raise click.BadParameter(f"{text} is not like while.1=8 or conditional=1/36") from None
    return runs


scenario = _all(
    click.option(
        "--slices", type=int, metavar="N", help="Estimate a dump on N data-parallel slices."
    ),
    click.option("--chips", type=int, metavar="N", help="Estimate a dump on slices of N chips."),
    click.option(
        "--batch",
        type=float,
        metavar="FACTOR",
        help="Estimate a dump with this multiple of each device's batch.",
    ),
    click.option(
        "--runs",
        multiple=True,
        callback=_parse_runs,
        metavar="OP=N",
        help="What a dump leaves to run time: a loop's length, or the share of steps that take a"
        " conditional's largest branch, such as 1/36. May be repeated.",
    ),
)

selecting = _all(
    click.option(
        "--sort",
        metavar="COLUMN",
        help="Sort each table that has this column. You may add :asc or :desc.",
    ),
    click.option(
        "--filter",
        "filters",
        multiple=True,
        metavar="TEXT",
        help="Keep the rows that hold this text or glob, or pass a test like 'stall_ms>1'.",
    ),
    click.option(
        "--top",
        type=click.IntRange(0),
        metavar="N",
        help="Rows of each table to show; 0 shows all. Default: a few, or all in JSON and CSV.",
    ),
    click.option(
        "--table", metavar="NAME", help="Print only this table, such as ops. CSV holds one table."
    ),
)


def output_format(*formats: str) -> Callable[[F], F]:
    choice = click.Choice(["table", "json", *formats, "markdown"])
    return click.option("--format", "form", type=choice, default="table", help="Default: table.")


gate_outputs = _all(
    output_format("csv", "junit"),
    click.option(
        "--markdown",
        "markdown_file",
        metavar="FILE",
        help="Also write Markdown for a pull request.",
    ),
    click.option("--junit", "junit_file", metavar="FILE", help="Also write JUnit XML."),
)
