"""The `haltdecode` command. Each subcommand imports what it needs, so that --help is instant."""

import json
import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

import click

from megascale._common import VERSION, command
from megascale._common.errors import InputError
from megascale._common.output import refuse_inside, staged_folder, write_text
from megascale._common.text import one_line

if TYPE_CHECKING:
    from haltdecode.result import Result

FAULT_FOUND = 1
_MAX_WARNINGS = 20
_BUG_REPORT = "bug-report.md"

_paths = click.argument("paths", nargs=-1, metavar="PATH...")
_inventory = click.option(
    "--inventory", metavar="CSV", help="The fleet's hosts, in columns `host` and `rack`."
)
_signatures = click.option(
    "--signatures", multiple=True, metavar="TOML", help="Your own signatures and remedies."
)


class _DecodeByDefault(click.Group):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        is_ours = (
            args[0] in (*self.commands, "-h", "--help", "--version") if args else _is_interactive()
        )
        return super().parse_args(ctx, args if is_ours else ["decode", *args])

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        options = [*decode.params, *self.get_params(ctx)]
        with formatter.section("Options"):
            records = [p.get_help_record(ctx) for p in options if isinstance(p, click.Option)]
            formatter.write_dl(list(filter(None, records)))
        self.format_commands(ctx, formatter)


@click.group(
    cls=_DecodeByDefault,
    subcommand_metavar="PATH... | COMMAND ...",
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(VERSION, message="haltdecode %(version)s")
def cli() -> None:
    """Say why a TPU or GPU job died, from its saved logs.

    PATH is a file, a folder, an archive, a gs:// URL, or - for standard input.

    Exits 0 if no fault was found, 1 if one was, and 2 if nothing could be read.
    """


@cli.command()
@_paths
@click.option(
    "--format",
    "form",
    type=click.Choice(["table", "json", "csv", "markdown", "prometheus"]),
    default="table",
    metavar="FORMAT",
    help="table (default), json, csv, markdown or prometheus.",
)
@click.option("--out", metavar="DIR", help="Also write the report, and its plots, to this folder.")
@click.option(
    "--hlo",
    multiple=True,
    metavar="DUMP",
    help="An XLA dump, to place the halted op. Give each worker's to compare them.",
)
@click.option(
    "--bug-report",
    is_flag=False,
    flag_value=_BUG_REPORT,
    metavar="[FILE]",
    help=f"Draft an XLA bug, masked, in FILE ({_BUG_REPORT}).",
)
@_inventory
@_signatures
def decode(
    paths: tuple[str, ...],
    form: str,
    out: str | None,
    hlo: tuple[str, ...],
    bug_report: str | None,
    inventory: str | None,
    signatures: tuple[str, ...],
) -> None:
    """Find the root cause (the default command)."""
    from haltdecode import api
    from haltdecode.report import formats

    if out and bug_report == _BUG_REPORT:
        bug_report = os.path.join(out, _BUG_REPORT)
    if bug_report:
        _refuse_overwrite(bug_report)
    for output in filter(None, (out, bug_report)):
        refuse_inside(output, [*paths, *hlo])
    result, _ = api.run(_or_stdin(paths), [], hlo, inventory, signatures)
    _warn(result)
    if out:
        with staged_folder(out) as stage:
            formats.write_folder(result, stage)
    if bug_report:
        _write_bug_report(result, bug_report)
    sys.stdout.write(formats.render(result, form))
    click.get_current_context().exit(FAULT_FOUND if result.findings else 0)


@cli.command()
@click.argument("topic", nargs=-1)
@_signatures
def explain(topic: tuple[str, ...], signatures: tuple[str, ...]) -> None:
    """Print what a fault means and what to do.

    TOPIC is a scenario (3B), a kind (tpu.semaphore), an XLA code (E0100) or an Xid (xid 79).
    Without one, list them.
    """
    from haltdecode.match import catalog
    from haltdecode.report import explain as entries

    known = catalog.load(signatures)
    sys.stdout.write(
        entries.as_text(entries.find(" ".join(topic), known), known)
        if topic
        else entries.index(known)
    )


@cli.command()
@_paths
@click.option("--verify", is_flag=True, help="Say whether the node in this evidence may return.")
@click.option(
    "--since", metavar="TIME", help="With --verify, ignore log lines dated before this ISO time."
)
@click.option(
    "--scheduler",
    type=click.Choice(["kubernetes", "slurm"]),
    default="kubernetes",
    help="Whose commands to print.",
)
@click.option(
    "--max-nodes",
    type=click.IntRange(1),
    metavar="N",
    help="Take out at most N nodes (a tenth of the fleet, or 1).",
)
@click.option(
    "--fleet-size",
    type=click.IntRange(1),
    metavar="N",
    help="Nodes in the fleet (those in the inventory or evidence).",
)
@click.option(
    "--recovered",
    multiple=True,
    metavar="NODE",
    help="A node that has been recovered once already.",
)
@click.option(
    "--format", "form", type=click.Choice(["table", "json"]), default="table", help="Text or JSON."
)
@_inventory
@_signatures
def plan(
    paths: tuple[str, ...],
    verify: bool,
    since: str | None,
    scheduler: str,
    max_nodes: int | None,
    fleet_size: int | None,
    recovered: tuple[str, ...],
    form: str,
    inventory: str | None,
    signatures: tuple[str, ...],
) -> None:
    """Print the recovery runbook for each affected node.

    Nothing is run. Exits 1 if there is a fault or, with --verify, if the node may not return.
    """
    from dataclasses import asdict

    from haltdecode import api
    from haltdecode.model import clock
    from haltdecode.recovery import plan as planning
    from haltdecode.recovery import verify as verifying
    from haltdecode.report import recovery

    start = clock.parse(since or "")
    if since is not None and not (start and verify):
        raise click.UsageError(
            "--since goes with --verify, and takes a time like 2026-03-10T08:00:00Z."
        )
    result, readings = api.run(_or_stdin(paths), [], (), inventory, signatures, start)
    _warn(result)
    if verify:
        conditions = verifying.conditions(result, readings)
        is_clear = all(condition.met for condition in conditions)
        data = {
            "may_return": is_clear,
            "conditions": list(map(asdict, conditions)),
            "not_covered": result.not_covered,
        }
        text = recovery.verdict(conditions, result.not_covered)
    else:
        limits = planning.Limits(max_nodes, fleet_size or len(readings.racks) or None, recovered)
        made = planning.make(result, limits, scheduler)
        is_clear, data, text = not result.findings, asdict(made), recovery.plan(made)
    data = {"schema_version": planning.SCHEMA_VERSION} | data
    sys.stdout.write(json.dumps(data, indent=2) + "\n" if form == "json" else text)
    click.get_current_context().exit(0 if is_clear else FAULT_FOUND)


@cli.command()
@click.option(
    "-o",
    "--output",
    default="evidence.tar.gz",
    metavar="FILE",
    show_default=True,
    help="The bundle to write.",
)
@click.option(
    "--timeout",
    type=click.FloatRange(0, 86400, min_open=True),
    default=60,
    metavar="SECONDS",
    help="The time that each command gets (60).",
)
@click.option(
    "--interval",
    type=click.FloatRange(0, 86400),
    default=10,
    metavar="SECONDS",
    help="Between the two snapshots of the counters (10).",
)
@click.option("--host", metavar="NAME", help="The node's name in the scheduler (its host name).")
@click.option(
    "--tpu-logs",
    default="/tmp/tpu_logs",
    metavar="DIR",
    show_default=True,
    help="The TPU driver's logs.",
)
@click.option(
    "--fabric-manager-log",
    default="/var/log/fabricmanager.log",
    metavar="FILE",
    show_default=True,
    help="Fabric Manager's log.",
)
def collect(
    output: str,
    timeout: float,
    interval: float,
    host: str | None,
    tpu_logs: str,
    fabric_manager_log: str,
) -> None:
    """Save this node's evidence, using read-only commands.

    Run it with sudo where you can. Each command that is missing or denied is noted in the bundle.
    """
    from haltdecode.recovery import collect as collecting

    def announce(item: collecting.Item) -> None:
        detail = f" ({item.detail})" if item.detail else ""
        click.echo(one_line(f"{item.status:<10}{item.command}{detail}"), err=True)

    logs = {"tpu_logs": Path(tpu_logs), "fabricmanager.log": Path(fabric_manager_log)}
    refuse_inside(output, logs.values())
    collecting.write(output, collecting.Settings(timeout, interval, host, logs), announce)
    click.echo(one_line(f"Wrote {output}. Give it to `haltdecode` to read it."), err=True)


@cli.command()
@click.option("-o", "--output", metavar="FILE", help="Write to this file, not to standard output.")
@click.option(
    "--pcie-gen",
    type=click.IntRange(1, 6),
    default=4,
    metavar="N",
    help="The GPUs' PCIe generation, for the replay limit (4).",
)
@click.option(
    "--pcie-lanes",
    type=click.IntRange(1, 32),
    default=16,
    metavar="N",
    help="Their link width (16).",
)
def rules(output: str | None, pcie_gen: int, pcie_lanes: int) -> None:
    """Print Prometheus alert rules for dcgm-exporter."""
    from haltdecode.recovery import alerts

    text = alerts.rules(pcie_gen, pcie_lanes)
    if output:
        write_text(output, text)
    else:
        sys.stdout.write(text)


def _is_interactive() -> bool:
    return sys.stdin is None or sys.stdin.isatty()


def _or_stdin(paths: tuple[str, ...]) -> list[str]:
    if not paths and _is_interactive():
        raise click.UsageError("Give a file or a folder of logs, or pipe a log in.")
    return list(paths) or ["-"]


def _warn(result: "Result") -> None:
    for problem in result.problems[:_MAX_WARNINGS]:
        click.echo(one_line(f"haltdecode: warning: {problem.file}: {problem.message}"), err=True)
    if (more := len(result.problems) - _MAX_WARNINGS) > 0:
        click.echo(f"haltdecode: warning: and {more:,} more, listed by --format json.", err=True)


def _refuse_overwrite(file: str) -> None:
    """`--bug-report job.log` is an easy slip, and must not cost the log."""
    from haltdecode.report.bug_report import HEADING

    if os.path.isfile(file) and os.path.getsize(file):
        with open(file, "rb") as old:
            if old.read(len(HEADING)) != HEADING.encode():
                raise InputError(
                    file,
                    "--bug-report would replace this file",
                    "Put the logs first: haltdecode PATH --bug-report FILE.",
                    "bad_output",
                )


def _write_bug_report(result: "Result", file: str) -> None:
    from haltdecode.report import bug_report

    if halt := bug_report.subject(result):
        write_text(file, bug_report.draft(result, halt))
        click.echo(
            one_line(f"haltdecode: wrote {file}. Read it over before you file it."), err=True
        )
    else:
        click.echo(
            "haltdecode: no bug report written: it is for scenario 2 and unclassified halts.",
            err=True,
        )


def main() -> NoReturn:
    command.run(cli, "haltdecode")
