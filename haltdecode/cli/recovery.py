"""`haltdecode plan`, `haltdecode collect` and `haltdecode rules`."""

import sys
from pathlib import Path

import click

from haltdecode.cli import options
from megascale._common.output import refuse_inside, write_text


@click.command()
@options.paths
@click.option("--verify", is_flag=True, help="Check whether a repaired node may return to service.")
@click.option(
    "--since", metavar="TIME", help="With --verify, ignore log lines from before this ISO time."
)
@click.option(
    "--scheduler",
    type=click.Choice(["kubernetes", "slurm"]),
    default="kubernetes",
    help="The scheduler to print commands for.",
)
@click.option(
    "--max-nodes",
    type=click.IntRange(1),
    metavar="N",
    help="Take out at most N nodes at once (default: a tenth of the fleet, at least 1).",
)
@click.option(
    "--fleet-size",
    type=click.IntRange(1),
    metavar="N",
    help="How many nodes the fleet has (default: those in the inventory or the evidence).",
)
@click.option(
    "--recovered", multiple=True, metavar="NODE", help="A node that was already repaired once."
)
@click.option(
    "--format", "form", type=click.Choice(["table", "json"]), default="table", help="Text or JSON."
)
@options.inventory
@options.signatures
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
    """Print the steps to repair each affected node.

    Nothing is run. Exits 1 if there is a fault or, with --verify, if the node may not return.
    """
    from haltdecode import api
    from haltdecode.model import clock
    from haltdecode.recovery.plan import Limits, make_plan
    from haltdecode.recovery.verify import verify_node
    from haltdecode.report import recovery

    start = clock.parse(since or "")
    if since is not None and not (start and verify):
        raise click.UsageError(
            "--since goes with --verify, and takes a time like 2026-03-10T08:00:00Z."
        )
    result, readings = api.run(options.or_stdin(paths), [], (), inventory, signatures, start)
    options.warn(result.problems)
    if verify:
        verdict = verify_node(result, readings)
        sys.stdout.write(recovery.render(verdict, form))
        status = 0 if verdict.may_return else options.FAULT_FOUND
    else:
        limits = Limits(max_nodes, fleet_size or len(readings.racks) or None, recovered)
        sys.stdout.write(recovery.render(make_plan(result, limits, scheduler), form))
        status = options.exit_status(result)
    raise click.exceptions.Exit(status)


@click.command(context_settings={"show_default": True})
@click.option("-o", "--output", default="evidence.tar.gz", metavar="FILE", help="Where to save it.")
@click.option(
    "--timeout",
    type=click.FloatRange(0, 86400, min_open=True),
    default=60,
    metavar="SECONDS",
    help="How long each command may run.",
)
@click.option(
    "--interval",
    type=click.FloatRange(0, 86400),
    default=10,
    metavar="SECONDS",
    help="The wait between the two readings of the error counters.",
)
@click.option("--host", metavar="NAME", help="The scheduler's name for this node, if it differs.")
@click.option("--tpu-logs", default="/tmp/tpu_logs", metavar="DIR", help="The TPU driver's logs.")
@click.option(
    "--fabric-manager-log",
    default="/var/log/fabricmanager.log",
    metavar="FILE",
    help="The log of NVIDIA Fabric Manager.",
)
def collect(
    output: str,
    timeout: float,
    interval: float,
    host: str | None,
    tpu_logs: str,
    fabric_manager_log: str,
) -> None:
    """Save this node's logs and GPU state in one archive.

    It runs only read-only commands. Use sudo if you can: a command that is missing or denied is
    noted in the archive and skipped.
    """
    from haltdecode.recovery.collect import Settings, write

    logs = {"tpu_logs": Path(tpu_logs), "fabricmanager.log": Path(fabric_manager_log)}
    refuse_inside(output, logs.values())
    write(output, Settings(timeout, interval, host, logs), options.say)
    options.say(f"Wrote {output}. Give it to `haltdecode` to read it.")


@click.command(context_settings={"show_default": True})
@click.option("-o", "--output", metavar="FILE", help="Write to this file, not to standard output.")
@click.option(
    "--pcie-gen",
    type=click.IntRange(1, 6),
    default=4,
    metavar="N",
    help="The GPUs' PCIe generation, which sets the limit on replays.",
)
@click.option(
    "--pcie-lanes", type=click.IntRange(1, 32), default=16, metavar="N", help="Their link width."
)
def rules(output: str | None, pcie_gen: int, pcie_lanes: int) -> None:
    """Print Prometheus alert rules for dcgm-exporter."""
    from haltdecode.recovery import alerts

    text = alerts.rules(pcie_gen, pcie_lanes)
    if output:
        write_text(output, text)
    else:
        sys.stdout.write(text)
