"""Run a click command with the project's exit statuses and no traceback."""

import gc
import io
import os
import signal
import sys
from typing import NoReturn

import click

from megascale._common.errors import InputError
from megascale._common.text import printable

UNUSABLE = 2
INTERRUPTED = 130
PIPE_CLOSED = 141


def run(command: click.Command, name: str) -> NoReturn:
    """Exit with the status that the command returns or gives to `ctx.exit`; None is 0."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    # As an exception, a polite kill clears scratch files like Ctrl-C does.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    status = _status(command, name)
    gc.freeze()  # spares a last search for garbage among all that was imported
    sys.exit(status)


def _status(command: click.Command, name: str) -> int:
    try:
        # Not command.main(): it exits 1 on a closed pipe, which here means that a gate failed.
        try:
            with command.make_context(
                name, sys.argv[1:], help_option_names=["-h", "--help"]
            ) as context:
                status = command.invoke(context)
        except click.exceptions.Exit as stop:
            status = stop.exit_code
        sys.stdout.flush()
        return status if isinstance(status, int) else 0
    except click.ClickException as error:
        error.show()
        return UNUSABLE
    except (KeyboardInterrupt, click.Abort):
        return _fail(name, "interrupted", INTERRUPTED)
    except BrokenPipeError:
        _drop_stdout()
        return PIPE_CLOSED
    except InputError as error:
        return _fail(name, str(error))
    except MemoryError:
        return _fail(name, "out of memory. Give it fewer files at once, or a larger machine.")
    except OSError as error:
        _drop_stdout()
        return _fail(name, f"{error.filename or 'output'}: {error.strerror or error}.")
    except Exception as error:
        if os.environ.get("MEGASCALE_TRACEBACK"):
            raise
        return _fail(
            name,
            f"internal error, {type(error).__name__}: {error}. "
            "Please report it, with the output of the same command under MEGASCALE_TRACEBACK=1.",
        )


def _fail(name: str, message: str, status: int = UNUSABLE) -> int:
    click.echo(f"{name}: {printable(message)}", err=True)
    return status


def _drop_stdout() -> None:
    """Or Python tries the same write again on its way out, and complains."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
