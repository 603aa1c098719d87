"""The `haltdecode` command. Each subcommand imports what it needs, so that --help is instant."""

from typing import NoReturn

import click

from haltdecode.cli.decode import decode, explain
from haltdecode.cli.options import is_interactive
from haltdecode.cli.recovery import collect, plan, rules
from megascale._common import VERSION, command


class _DecodeByDefault(click.Group):
    """Reads `haltdecode PATH` as `haltdecode decode PATH`, and shows its options in --help."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        if args and args[0] in (*self.commands, "-h", "--help", "--version"):
            return super().parse_args(ctx, args)
        if not args and is_interactive():
            return super().parse_args(ctx, args)
        return super().parse_args(ctx, ["decode", *args])

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        options = [*decode.params, *self.get_params(ctx)]
        with formatter.section("Options"):
            records = [p.get_help_record(ctx) for p in options if isinstance(p, click.Option)]
            formatter.write_dl(list(filter(None, records)))
        self.format_commands(ctx, formatter)


@click.group(
    cls=_DecodeByDefault,
    commands=[decode, explain, plan, collect, rules],
    subcommand_metavar="PATH... | COMMAND ...",
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(VERSION, message="haltdecode %(version)s")
def cli() -> None:
    """Say why a TPU or GPU job died, from its saved logs.

    PATH is a file, a folder, an archive, a gs:// URL, or - for standard input.

    Exits 0 if no fault was found, 1 if one was, and 2 if nothing could be read or the output
    could not be written in full.
    """


def main() -> NoReturn:
    command.run(cli, "haltdecode")
