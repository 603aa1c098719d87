"""Commands for CI, which exit 1 when a gate fails."""

from typing import Any

import click

from megascale._common.output import refuse_inside, write_text
from megascale._common.quantities import parse_share
from megascale.cli import options, printing


def _report_files(inputs: list[str], **files: str | None) -> dict[str, str]:
    """The file wanted for each format. Called first, so that a bad path fails before any work."""
    wanted = {form: file for form, file in files.items() if file}
    for file in wanted.values():
        refuse_inside(file, inputs)
    return wanted


def _show(
    document: dict[str, Any], form: str, files: dict[str, str], top: int | None = None
) -> None:
    for file_form, file in files.items():
        write_text(file, printing.as_text(document, file_form, top))
    printing.show(document, form, None if form == "json" else top)
    if form in ("json", "junit"):
        for warning in document.get("warnings", ()):
            printing.warn(warning)


@click.command()
@click.argument("base")
@click.argument("new")
@click.option(
    "--threshold",
    type=parse_share,
    default="5%",
    metavar="SHARE",
    help="How much worse NEW may be. Default: 5%.",
)
@options.top
@options.gate_outputs
@options.reading
def compare(
    base: str,
    new: str,
    threshold: float,
    top: int | None,
    form: str,
    markdown_file: str | None,
    junit_file: str | None,
    **reading: Any,
) -> int:
    """Fail if NEW is worse than BASE.

    Each is a profile, an HLO dump, or a result saved with --format json. Profiles are gated on
    the step's time; dumps on DCN bytes and estimated exposed time.
    """
    from megascale import api

    files = _report_files([base, new], markdown=markdown_file, junit=junit_file)
    with printing.reading(reading) as arguments:
        comparison = api.compare(base, new, threshold=threshold, **arguments)
    _show(comparison.to_dict(), form, files, top)
    return int(comparison.regressed)


@click.command()
@click.argument("path")
@click.option("--max-step-ms", metavar="MS", help="The mean step.")
@click.option("--max-stall-share", metavar="SHARE", help="DCN stall over the step, such as 10%.")
@click.option("--max-bytes-per-step", metavar="SIZE", help="What a device sends, such as 200MB.")
@click.option(
    "--max-link-share",
    metavar="SHARE",
    help="A step's bytes at the link's full rate, over the time that could hide them.",
)
@click.option(
    "--forbid", multiple=True, metavar="VERDICT", help="A verdict that fails, such as straggler."
)
@click.option("--config", metavar="FILE", help="Default: the nearest pyproject.toml.")
@options.gate_outputs
@options.reading
def check(
    path: str, form: str, markdown_file: str | None, junit_file: str | None, **settings: Any
) -> int:
    """Fail if a budget is broken, or can't be measured.

    PATH is a profile, an HLO dump, or a saved result. Budgets come from flags, and from
    [tool.megascale] in pyproject.toml.
    """
    from megascale import api

    files = _report_files([path], markdown=markdown_file, junit=junit_file)
    with printing.reading(settings) as arguments:
        outcome = api.check(path, **arguments)
    _show(outcome.to_dict(), form, files)
    return int(not outcome.passed)
