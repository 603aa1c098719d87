"""Start the `megascale` command as a process of its own. Other programs call `cli.main`."""

import atexit
import gc
import os
import sys
from contextlib import suppress


def run_process() -> None:
    gc.disable()  # until `main` tunes it, since the first imports make no garbage
    statuses: list[int] = []
    atexit.register(_skip_teardown, statuses)  # before any other handler, so that it runs last
    from megascale.cli import main

    try:
        main()
    except SystemExit as stop:
        if isinstance(stop.code, int):
            statuses.append(stop.code)
        raise


def _skip_teardown(statuses: list[int]) -> None:
    """All threads and exit handlers have ended. Python would now spend 12 ms freeing objects."""
    # A program that ran us through `runpy`, such as a profiler, keeps its own exit.
    is_our_process = getattr(sys.modules["__main__"], "run_process", None) is run_process
    if statuses and is_our_process:
        with suppress(OSError):  # an exit handler may have printed
            sys.stdout.flush()
        os._exit(statuses[0])


if __name__ == "__main__":
    run_process()
