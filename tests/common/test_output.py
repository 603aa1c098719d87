"""Output is whole, or the command says so and exits 2. Files are whole or absent."""

import json
import os
import resource
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from megascale._common.errors import InputError
from megascale._common.output import refuse_inside, staged_folder, write_text

ROOT = Path(__file__).parents[2]
FIXTURE = ROOT / "tests/released/megascale/shrunk_1"
COMMANDS = {
    "megascale": ["hlo", ROOT / "sample_profiles/dumps/v6e_experts", "--format", "json"],
    "haltdecode": [ROOT / "sample_logs/failed_job", "--format", "json"],
}
# A command as small as can be, so that each case of the shared runner costs little time.
TOY = """
import sys, time, click
from megascale._common import command, output

@click.command()
@click.argument("folder", required=False)
def toy(folder):
    if folder:
        with output.staged_folder(folder) as stage:
            (stage / "half").write_text("x")
            time.sleep(60)
    sys.stdout.write("x" * 3000)
    return 1

command.run(toy, "toy")
"""


def start(*arguments, unbuffered="", **options):
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | options
    env = os.environ | {"PYTHONUNBUFFERED": unbuffered, "PYTHONDONTWRITEBYTECODE": "1"}
    return subprocess.Popen([sys.executable, *arguments], cwd=ROOT, env=env, text=True, **options)


def ending(process):
    error = process.communicate(timeout=120)[1]
    return process.returncode, error


def files_of_at_most(size):
    return lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))


@pytest.mark.parametrize("name", COMMANDS)
def test_both_commands_exit_2_after_a_short_unbuffered_write(tmp_path, name):
    with open(tmp_path / "out.json", "w") as out:
        limit = files_of_at_most(1024)
        process = start("-m", name, *COMMANDS[name], unbuffered="1", stdout=out, preexec_fn=limit)
    assert ending(process) == (2, f"{name}: output: File too large.\n")
    with pytest.raises(json.JSONDecodeError):
        json.loads((tmp_path / "out.json").read_text())


@pytest.mark.parametrize("unbuffered", ["", "1"])
class TestStandardOutput:
    def test_whole_output_keeps_the_commands_status(self, unbuffered):
        process = start("-c", TOY, unbuffered=unbuffered)
        assert (*process.communicate(), process.returncode) == ("x" * 3000, "", 1)

    def test_a_short_write(self, tmp_path, unbuffered):
        with open(tmp_path / "out", "w") as out:
            limit = files_of_at_most(1024)
            process = start("-c", TOY, unbuffered=unbuffered, stdout=out, preexec_fn=limit)
        assert ending(process) == (2, "toy: output: File too large.\n")

    def test_a_full_disk(self, unbuffered):
        with open("/dev/full", "w") as full:
            process = start("-c", TOY, unbuffered=unbuffered, stdout=full)
        assert ending(process) == (2, "toy: output: No space left on device.\n")

    def test_a_full_disk_that_takes_no_message_either(self, unbuffered):
        with open("/dev/full", "w") as full:
            process = start("-c", TOY, unbuffered=unbuffered, stdout=full, stderr=full)
        assert ending(process) == (2, None)

    def test_it_was_closed_from_the_start(self, unbuffered):
        process = start("-c", TOY, unbuffered=unbuffered, preexec_fn=lambda: os.close(1))
        assert ending(process) == (2, "toy: output: Bad file descriptor.\n")

    def test_a_reader_that_left_ends_it_quietly(self, unbuffered):
        reader, writer = os.pipe()
        os.close(reader)
        process = start("-c", TOY, unbuffered=unbuffered, stdout=writer)
        os.close(writer)
        assert ending(process) == (141, "")


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_ctrl_c_or_a_kill_leaves_no_partial_output(tmp_path, stop):
    def hear_ctrl_c():  # a shell starts its background jobs with SIGINT ignored
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    process = start("-c", TOY, tmp_path / "new" / "out", preexec_fn=hear_ctrl_c)
    while not list(tmp_path.glob("new/out/.partial-*/half")) and process.poll() is None:
        time.sleep(0.01)
    process.send_signal(stop)
    assert ending(process) == (130, "toy: interrupted\n")
    assert not list(tmp_path.iterdir())


def test_a_write_that_fails_leaves_the_old_output_whole(tmp_path):
    out = tmp_path / "trace.json"
    out.write_text("old")
    arguments = ("-m", "megascale", "export", FIXTURE, "--no-cache", "-o", out)
    status, error = ending(start(*arguments, preexec_fn=files_of_at_most(200_000)))
    assert status == 2
    assert "can't write here (File too large)" in error
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


def test_a_failed_block_leaves_nothing(tmp_path):
    with pytest.raises(ValueError), staged_folder(tmp_path / "a" / "b") as stage:
        (stage / "half").write_text("x")
        raise ValueError
    assert not list(tmp_path.iterdir())


def test_a_link_is_written_through_and_the_input_is_not(tmp_path):
    (tmp_path / "link").symlink_to(tmp_path / "file")
    write_text(tmp_path / "link", "new")
    assert (tmp_path / "file").read_text() == "new"
    with pytest.raises(InputError, match="into the input"):
        refuse_inside(tmp_path / "link", [tmp_path / "file"])
