"""Commands that write a profile out in another form."""

import gzip
import re
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING, Any

import click

from megascale._common.errors import InputError
from megascale._common.output import refuse_inside, staged_file, staged_folder, write_text
from megascale._common.text import count, printable
from megascale._common.units import listing, size, words
from megascale.cli import options, printing
from megascale.cli.inspect import analysed

if TYPE_CHECKING:
    from megascale.analysis.evidence import Evidence


@click.command()
@options.paths
@click.option("-o", "--out", default="report.html", metavar="FILE", help="Default: report.html.")
@options.reading
def report(paths: tuple[str, ...], out: str, **reading: Any) -> None:
    """Write one HTML page that works offline, to send to a colleague."""
    refuse_inside(out, paths)
    result = analysed(paths, reading)
    from megascale.report import html
    from megascale.report.plots import as_png

    def explain(row: dict[str, Any]) -> dict[str, Any]:
        return result._explanation((row["module"], row["program_id"], row["name"]))

    write_text(out, html.page(result.to_dict(), result.tables, as_png(result.plot), explain))
    click.echo(printable(f"Wrote {out}. Verdict: {words(result.verdict.kind)}."))


@click.command()
@options.paths
@click.option(
    "-o", "--out", default="trace.json.gz", metavar="FILE", help="Default: trace.json.gz."
)
@click.option(
    "--steps", metavar="N|A-B", help="N whole steps from the middle, or steps A to B, from 0."
)
@click.option(
    "--hosts", multiple=True, metavar="NAMES", help="Names or globs, with commas between."
)
@options.reading
def export(
    paths: tuple[str, ...], out: str, steps: str | None, hosts: tuple[str, ...], **reading: Any
) -> None:
    """Write a trace for Perfetto, with all hosts on one clock."""
    refuse_inside(out, paths)
    result = analysed(paths, reading)
    from megascale.export.perfetto import write_trace
    from megascale.read.discover import discover
    from megascale.summary.run.all_hosts import dump_facts

    evidence = result._evidence
    chosen, window = _hosts(evidence.job.names, hosts), _window(evidence, steps)
    opener: Any = gzip.open if out.endswith(".gz") else open
    level = {"compresslevel": 3} if out.endswith(".gz") else {}
    with (
        discover(paths, reading["run"]) as capture,
        staged_file(out) as path,
        opener(path, "wt", encoding="utf-8", **level) as file,
    ):
        dump = dump_facts(reading["hlo"])
        notes = write_trace(file, capture, evidence, dump, chosen, window, not reading["no_cache"])
    printing.warn_of(result.to_dict())
    click.echo(
        printable(
            "\n".join(
                [
                    f"Wrote {count(len(chosen), 'host')} to {out}. Open it at ui.perfetto.dev.",
                    *notes,
                ]
            )
        )
    )


def _hosts(names: list[str], given: tuple[str, ...]) -> list[int]:
    chosen: set[int] = set()
    for pattern in (
        part for text in given for part in ([text] if text in names else text.split(","))
    ):
        found = {i for i, name in enumerate(names) if name == pattern or fnmatchcase(name, pattern)}
        if not found:
            raise InputError(
                "--hosts", f"no host matches {pattern}", f"There are {listing(names, 8)}."
            )
        chosen |= found
    return sorted(chosen) if given else list(range(len(names)))


def _window(evidence: "Evidence", given: str | None) -> tuple[int, int]:
    """Steps are numbered as on the host whose clock is the common one."""
    from megascale.export.shrink import EVERYTHING

    if given is None:
        return EVERYTHING
    job, host = evidence.job, evidence.clocks.reference
    steps = job.core_steps(host, job.first_core(host))
    total, match = len(steps["start_ps"]), re.fullmatch(r"(\d+)(?:[-:](\d+))?", given)
    first, last = (int(match[1]), int(match[2] or 0)) if match else (0, -1)
    if match and not match[2]:
        first, last = max((total - first + 1) // 2, 0), max((total - first + 1) // 2, 0) + first - 1
    if not first <= min(last, total - 1):
        remedy = (
            f"Give a count, or a range such as 0-1. The capture has {count(total, 'whole step')}."
        )
        raise InputError("--steps", f"{given} selects no step", remedy, "bad_option")
    last = min(last, total - 1)
    margin = int(steps["step_ps"][first]) // 100  # cores start a step a little apart
    return int(steps["start_ps"][first]) - margin, int(
        steps["start_ps"][last] + steps["step_ps"][last]
    )


@click.command()
@options.paths
@click.option("-o", "--out", required=True, metavar="DIR", help="The folder for the fixture.")
@click.option(
    "--steps", type=click.IntRange(1), metavar="N", help="Keep only this many whole steps."
)
@click.option("--anonymize", is_flag=True, help="Remove host names, source paths and scopes.")
@options.reading
def shrink(
    paths: tuple[str, ...], out: str, steps: int | None, anonymize: bool, **reading: Any
) -> None:
    """Turn a profile into a fixture small enough to commit."""
    refuse_inside(out, paths)
    result = analysed(paths, reading)
    from megascale.export.fixture import refuse_other_hosts, write_fixture
    from megascale.read.discover import discover
    from megascale.summary.run.all_hosts import dump_facts

    with discover(paths, reading["run"]) as capture, staged_folder(out) as stage:
        dump = dump_facts(reading["hlo"])[0]
        written = list(write_fixture(capture, result._evidence, dump, stage, steps, anonymize))
        refuse_other_hosts(out, {name for _, name, _, _ in written})
    printing.warn_of(result.to_dict())
    before, after = sum(row[2] for row in written), sum(row[3] for row in written)
    lines = [f"{host} is now {name}" for host, name, _, _ in written] if anonymize else []
    lines.append(
        f"Wrote {count(len(written), 'host')} to {out}: {size(before)} became {size(after)},"
        f" {before / after:.0f}x smaller."
    )
    click.echo(printable("\n".join(lines)))
