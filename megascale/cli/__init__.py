"""The `megascale` command: parse options, call the API, print. Heavy imports wait until needed."""

import importlib
from collections import UserDict

import click

from megascale._common import VERSION, command
from megascale._native import scanner_name
from megascale.cli import tuning
from megascale.cli.json_errors import errors_as_json

# Each command's file in this folder, in the order of --help.
_FILES = {
    **{"analyze": "inspect", "explain": "inspect", "query": "query"},
    **{"whatif": "inspect", "hlo": "inspect", "compare": "gates", "check": "gates"},
    **{"report": "outputs", "export": "outputs", "shrink": "outputs"},
}


class _Commands(UserDict):
    """Imports a command's file only when that command is asked for."""

    def __getitem__(self, name: str) -> click.Command:
        return getattr(importlib.import_module(f"megascale.cli.{self.data[name]}"), name)


def _version(context: click.Context, _: click.Parameter, wanted: bool) -> None:
    if wanted:
        click.echo(f"megascale {VERSION} ({scanner_name()} scanner)")
        context.exit()


class _InOrderAdded(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)

    def invoke(self, ctx: click.Context) -> object:
        with errors_as_json(list(ctx.args)):
            return super().invoke(ctx)


@click.group(cls=_InOrderAdded, commands=_Commands(_FILES))
@click.option(
    "--version",
    is_flag=True,
    is_eager=True,
    expose_value=False,
    callback=_version,
    help="Show the version, and which scanner is in use.",
)
def megascale() -> None:
    """Say why a TPU job is slow, and what to change.

    The exit status is 0 on success, 1 if compare or check fails, and 2 if the options or the input
    can't be used or the output can't be written.
    """


def main() -> None:
    tuning.tune_python()
    command.run(megascale, "megascale")
