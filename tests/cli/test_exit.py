"""The command's own process ends without Python's teardown. No other program's does."""

import subprocess
import sys

import pytest

CALLER = """
import runpy, sys
from megascale.cli import main
try:
    {}
except SystemExit:
    print("carried on", end="")
sys.exit(7)
"""
# As the script that pip installs, but the command leaves a handler, as Ray and tempfile do.
SCRIPT = """
import atexit, megascale.cli
from megascale.__main__ import run_process

class Late:
    def __del__(self, write=open(1, "w", closefd=False, buffering=1).write):
        write("torn down\\n")

late, main = Late(), megascale.cli.main
megascale.cli.main = lambda: (atexit.register(print, "cleaned up"), main())
run_process()
"""


def run(script, *arguments):
    done = subprocess.run(
        [sys.executable, "-c", script, *arguments], capture_output=True, text=True
    )
    return done.returncode, done.stdout.splitlines()[-1]


@pytest.mark.parametrize(
    "call", ["main()", "runpy.run_module('megascale', run_name='__main__', alter_sys=True)"]
)
def test_a_program_that_runs_the_command_keeps_its_own_exit(call):
    assert run(CALLER.format(call), "--version") == (7, "carried on")


@pytest.mark.parametrize(("option", "status"), [("--version", 0), ("--absent", 2)])
def test_the_command_keeps_its_status_and_runs_its_exit_handlers(option, status):
    assert run(SCRIPT, option) == (status, "cleaned up")
