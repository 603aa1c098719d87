"""Run a click command with the project's exit statuses and no traceback."""

import gc
import os
import signal
import sys
from contextlib import suppress
from typing import NoReturn, TextIO

import click

from megascale._common.errors import InputError
from megascale._common.text import printable

UNUSABLE = 2
INTERRUPTED = 130
PIPE_CLOSED = 141


def run(command: click.Command, name: str) -> NoReturn:
    """Exit with the status that the command returns or gives to `ctx.exit`; None is 0."""
    if sys.stdout is sys.__stdout__:
        sys.stdout = _buffered(sys.stdout)
    # As an exception, a polite kill clears scratch files like Ctrl-C does.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    status = _status(command, name)
    for stream in filter(None, (sys.stdout, sys.stderr)):
        _flush_or_drop(stream)
    gc.freeze()  # spares a last search for garbage among all that was imported
    sys.exit(status)


def _buffered(stdout: TextIO | None) -> TextIO:
    """Standard output with a buffer. Under PYTHONUNBUFFERED, Python ignores a short write."""
    if stdout is None:  # it was closed, so every write must fail
        return open(os.open(os.devnull, os.O_RDONLY), "w")
    encoding = stdout.encoding
    return open(stdout.fileno(), "w", encoding=encoding, errors="backslashreplace", closefd=False)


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
        with suppress(OSError):
            error.show()
        return UNUSABLE
    except (KeyboardInterrupt, click.Abort):
        return _fail(name, "interrupted", INTERRUPTED)
    except BrokenPipeError:
        return PIPE_CLOSED
    except InputError as error:
        return _fail(name, str(error))
    except MemoryError:
        return _fail(name, "out of memory. Give it fewer files at once, or a larger machine.")
    except OSError as error:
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
    with suppress(OSError):  # the status must get out even if standard error is full too
        click.echo(f"{name}: {printable(message)}", err=True)
    return status


def _flush_or_drop(stream: TextIO) -> None:
    """If output can't be written, discard it. Python would try again at exit, and exit with 120."""
    try:
        stream.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
