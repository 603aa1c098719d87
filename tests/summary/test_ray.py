import json
import os
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

import megascale
from tests import traces
from tests.traces import SAMPLES, command


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    pytest.importorskip("ray")
    home = tmp_path_factory.mktemp("home")
    (home / "ray_bootstrap_config.yaml").write_text("{}")  # a second guard against those look-ups
    settings = {
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    }  # loopback only
    env = os.environ | settings | {"HOME": str(home), "XDG_CACHE_HOME": str(home)}
    script = Path(__file__).with_name("ray_cluster.py")
    with subprocess.Popen(
        [sys.executable, script], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env=env
    ) as head:
        address = head.stdout.readline().strip()
        assert address.startswith("127.0.0.1:")
        yield address, env, psutil.Process(head.pid)


def test_a_worker_killed_in_mid_run_changes_nothing(cluster, tmp_path):
    address, env, head = cluster
    hosts = traces.hosts_of("slow_link")
    for host, data in hosts.items():
        (tmp_path / f"{host}.xplane.pb").write_bytes(data)
    # A worker that opens this host's pipe stays in mid-task until the test lets it go.
    stuck = tmp_path / "sim-slice2-w-0.xplane.pb"
    stuck.unlink()
    os.mkfifo(stuck)
    arguments = [
        sys.executable,
        "-m",
        "megascale",
        "analyze",
        tmp_path,
        "--ray",
        address,
        "--format",
        "json",
    ]
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, text=True, env=env) as run:
        writer, victim, deadline = os.open(stuck, os.O_RDWR), None, time.monotonic() + 120
        while not victim:
            assert run.poll() is None and time.monotonic() < deadline
            for process in head.children(recursive=True):
                with suppress(OSError, psutil.Error):
                    if any(
                        os.readlink(fd) == str(stuck)
                        for fd in Path(f"/proc/{process.pid}/fd").iterdir()
                    ):
                        victim = process
        (tmp_path / "whole").write_bytes(hosts["sim-slice2-w-0"])
        os.replace(tmp_path / "whole", stuck)
        victim.kill()
        document = json.loads(run.communicate(timeout=120)[0])
        os.close(writer)
    local = megascale.analyze(SAMPLES / "slow_link").to_dict()
    assert all(
        document[key] == local[key] for key in ("collectives", "verdict", "step", "findings")
    )


def test_an_address_where_nothing_answers(cluster):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        done = command(
            "analyze",
            SAMPLES / "healthy",
            "--ray",
            f"127.0.0.1:{unused.getsockname()[1]}",
            env=cluster[1],
        )
    assert done.returncode == 2 and "no Ray cluster answers" in done.stderr
