import json
import os
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

import megascale
from megascale.read.discover import discover
from megascale.summary.run import on_ray
from megascale.summary.run.one_host import Task
from simulator import large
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


@pytest.fixture
def client_address(cluster):
    """Ray's server for ray:// addresses, in front of the cluster."""
    address, env, _ = cluster
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        port = unused.getsockname()[1]
    server = [sys.executable, "-m", "ray.util.client.server", "--mode=legacy"]
    server += [f"--address={address}", "--host=127.0.0.1", f"--port={port}"]
    with subprocess.Popen(server, env=env) as process:
        try:
            while not listens(port):
                assert process.poll() is None
                time.sleep(0.1)
            yield f"ray://127.0.0.1:{port}"
        finally:
            process.kill()


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def test_a_client_address_gives_the_same_result(cluster, client_address):
    arguments = (SAMPLES / "slow_link", "--ray", client_address, "--format", "json")
    done = command("analyze", *arguments, env=cluster[1])
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout) == megascale.analyze(SAMPLES / "slow_link").to_dict()


def test_one_failed_task_does_not_cost_the_rest_of_its_batch():
    def get(pending):
        if "lost" in pending:
            raise LookupError("its worker died")
        return pending

    ray = SimpleNamespace(get=get, exceptions=SimpleNamespace(RayError=LookupError))
    tasks = [Task(host) for host in discover([SAMPLES / "slow_link"]).hosts[:3]]
    first, failure, last = on_ray._fetch(ray, tasks, ["a", "lost", "c"])
    assert (first, last, failure.kind) == ("a", "c", "ray_failure")
    assert failure.file == tasks[1].host.files[0].label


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


def test_steps_that_workers_cut_give_the_same_result(cluster, tmp_path):
    large.many_steps(tmp_path, hosts=2, steps=120)
    done = command("analyze", tmp_path, "--ray", cluster[0], "--format", "json", env=cluster[1])
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout) == megascale.analyze(tmp_path).to_dict()
