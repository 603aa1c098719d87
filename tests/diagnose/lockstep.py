"""Hand-made captures of cores that meet in an all-reduce at the end of each run. Times are in us.

They share no code with the simulator, so they check the same rules a second way.
"""

import numpy as np

import megascale
from megascale._native.xspace import MESSAGES
from tests import traces

START_NS = 1_700_000_000 * 10**9
OPS = 10  # in a run, each of 1,000 us unless `load` says otherwise


def fusion(name):
    return f"%{name} = f32[8]{{0}} fusion(f32[8]{{0}} %x), kind=kLoop, calls=%fused"


def write(
    folder,
    hosts=4,
    cores=2,
    runs=10,
    pause=lambda host, run: 0,
    load=lambda host, core, run: 1,
    before=lambda run: (),
    module=lambda run: "jit_step(7)",
    seed=0,
):
    """A plain step takes 10.2 ms.

    `pause` is a host's extra time before a run, `load` stretches a run's ops (all alike, or each
    by its own factor), and `before` lists the other modules that precede a run, with their times.
    """
    chance = np.random.default_rng(seed)
    everyone = [(host, core) for host in range(hosts) for core in range(cores)]
    ops, modules = ({core: [] for core in everyone} for _ in range(2))
    now = 0
    for run in range(runs):
        for name, length in before(run):
            for core in everyone:
                modules[core].append((name, now + 10, length))
                ops[core].append((fusion("other"), now + 10, length))
            now += length + 10
        starts, ends = {}, {}
        for core in everyone:
            starts[core] = at = now + 100 + pause(core[0], run)
            lengths = 1000 * np.asarray(load(*core, run)) * chance.normal(1, 0.003, OPS)
            for number, length in enumerate(lengths.round().astype(int).tolist()):
                ops[core].append((fusion(f"fusion.{number}"), at, length))
                at += length
            ends[core] = at
        now = max(ends.values()) + 100
        for core in everyone:
            ops[core].append((traces.PSUM, ends[core], now - ends[core]))
            modules[core].append((module(run), starts[core], now - starts[core]))
    for host in range(hosts):
        message = MESSAGES["XSpace"]()
        traces.Plane(message, "Task Environment", profile_start_time=START_NS + host)
        for core in range(cores):
            plane = traces.Plane(message, f"/device:TPU:{core}", device_type_string="TPU v5")
            plane.line("XLA Modules", modules[host, core]).line("XLA Ops", ops[host, core])
        traces.save(folder, message, f"h{host}")


def analyze(folder, **job):
    write(folder, **job)
    return megascale.analyze(folder, cache=False, jobs=1)


def named_hosts(result):
    return {*result.verdict.hosts, *(host for f in result.findings for host in f.hosts)}
