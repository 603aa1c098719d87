"""One worker of a small JAX job, and the ways in which `break_a_job.py` can break it."""

import ctypes
import faulthandler
import functools
import inspect
import json
import logging
import os
import signal
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax._src.distributed import global_state
from jax._src.lib import xla_client
from jax.sharding import Mesh, NamedSharding, PartitionSpec

STEPS, FAULT_STEP = 10, 6
log = logging.getLogger("train")


@dataclass(frozen=True)
class Job:
    fault: str
    workers: int
    culprit: int
    has_faulthandler: bool
    is_noisy: bool  # the workers log errors that they go on to survive
    is_cleaned_up: bool  # a scheduler sends SIGTERM to every worker soon after the fault


def reshape() -> None:
    np.ones((8, 63)).reshape(8, 64)


def open_shard() -> None:
    os.stat("/data/train/shard-00007-of-01024.array_record")


def parse_metadata() -> None:
    try:
        json.loads("{")
    except ValueError as error:
        raise RuntimeError("the checkpoint's metadata is damaged") from error


def multiply() -> None:
    jax.jit(lambda x: x @ x)(np.ones((3, 4)))


def make_nan() -> None:
    with jax.debug_nans(True):
        jnp.log(jnp.float32(-1))


def allocate() -> None:
    np.ones(1 << 55)


def import_missing() -> None:
    __import__("tokenizer_utils")


def preempt() -> None:
    signal.raise_signal(signal.SIGTERM)
    time.sleep(2)
    kill()  # the grace period ends


def kill() -> None:
    signal.raise_signal(signal.SIGKILL)


def crash(action: Callable[[], object]) -> None:
    faulthandler.enable()
    action()


def hang() -> None:
    time.sleep(600)


class Fault(NamedTuple):
    action: Callable[[], object]
    kinds: tuple[str, ...]  # the root cause's kind is right if it is one of these
    quotes: str = ""  # the root cause's evidence must hold this
    step: int = FAULT_STEP  # -1 is before the worker connects
    has_culprit: bool = True

    @property
    def prints_error(self) -> bool:
        return bool(self.quotes) and self.kinds != ("job.preempted",)


RAISED, CRASHED = ("job.exception",), ("job.crashed",)
GONE, STUCK = ("job.vanished",), ("job.stuck",)
FAULTS = {
    "none": Fault(lambda: None, (), has_culprit=False),
    "exception": Fault(reshape, RAISED, "cannot reshape"),
    "missing_file": Fault(open_shard, RAISED, "shard-00007"),
    "chained": Fault(parse_metadata, RAISED, "metadata is damaged"),
    "traced": Fault(multiply, RAISED, "dot_general"),
    "nan": Fault(make_nan, RAISED, "FloatingPointError"),
    "memory": Fault(allocate, ("job.out_of_memory",), "Unable to allocate"),
    "everywhere": Fault(reshape, RAISED, "cannot reshape", has_culprit=False),
    "segfault": Fault(lambda: crash(lambda: ctypes.string_at(0)), CRASHED, "Segmentation fault"),
    "abort": Fault(lambda: crash(os.abort), CRASHED, "Aborted"),
    "killed": Fault(kill, GONE),
    "silent_exit": Fault(lambda: os._exit(3), GONE),
    "early_exit": Fault(sys.exit, ("job.exited",)),
    "frozen": Fault(lambda: signal.raise_signal(signal.SIGSTOP), GONE + STUCK),
    "sigterm": Fault(preempt, ("job.preempted",), "SIGTERM"),
    "hang": Fault(hang, STUCK),
    "never_starts": Fault(import_missing, RAISED, "ModuleNotFoundError", step=-1),
    "killed_at_start": Fault(kill, GONE, step=-1),
}
HEALTHY = ("none",)


def connect(job: Job, rank: int, port: int) -> None:
    """Join the job with short timeouts, under whichever names this JAX has for them."""
    address = f"127.0.0.1:{port}"
    timeouts = {
        "initialization_timeout": 25,
        "heartbeat_timeout_seconds": 10,
        "shutdown_timeout_seconds": 14,
        "service_heartbeat_interval_seconds": 2,
        "service_max_missing_heartbeats": 5,
        "client_heartbeat_interval_seconds": 2,
        "client_max_missing_heartbeats": 5,
    }
    known = inspect.signature(global_state.initialize).parameters
    if "shutdown_timeout_seconds" not in known:
        xla_client._xla.get_distributed_runtime_client = functools.partial(
            xla_client._xla.get_distributed_runtime_client, shutdown_timeout=14
        )
    # Gloo would listen on the address of the machine's name.
    xla_client._xla.make_gloo_tcp_collectives = functools.partial(
        xla_client._xla.make_gloo_tcp_collectives, hostname="127.0.0.1"
    )
    global_state.initialize(
        address,
        job.workers,
        rank,
        coordinator_bind_address=address,
        cluster_detection_method="deactivate",
        **{name: value for name, value in timeouts.items() if name in known},
    )


def survive_an_error() -> None:
    try:
        raise ConnectionResetError(104, "Connection reset by peer") from None
    except OSError:
        log.exception("could not upload metrics")


def work(job: Job, rank: int, port: int, on_fault: Callable[[], object]) -> None:
    fault = FAULTS[job.fault]

    def maybe_break(step: int) -> None:
        if step == fault.step and (rank == job.culprit or not fault.has_culprit):
            on_fault()
            fault.action()

    if job.has_faulthandler:
        faulthandler.enable()
    logging.basicConfig(level="INFO", format="%(asctime)s %(levelname)s %(name)s: %(message)s")
    log.info("starting")
    maybe_break(-1)
    connect(job, rank, port)
    mesh = Mesh(np.array(jax.devices()), ("data",))
    batch = jax.make_array_from_process_local_data(
        NamedSharding(mesh, PartitionSpec("data")), np.ones((8, 64), np.float32)
    )
    train_step = jax.jit(lambda x: jnp.tanh(x).mean())
    for step in range(STEPS):
        maybe_break(step)
        if job.is_noisy and (step + rank) % 4 == 0:
            survive_an_error()
        if job.fault == "hang":
            global_state.client.wait_at_barrier(f"step_{step}", 15_000)
        log.info("completed step: %d, loss: %.4f", step, float(train_step(batch)))
        time.sleep(0.2)
