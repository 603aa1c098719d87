"""May a node return to service? Only on proof: what the evidence lacks counts against it."""

from dataclasses import dataclass

from haltdecode.gpu.devices import Device, Fleet, shown
from haltdecode.model.names import listed
from haltdecode.model.outcome import Outcome
from haltdecode.model.readings import Readings
from megascale._common.text import count

_NEEDED_TESTS = ("memory", "pcie")
# These may not grow at all. The findings' own thresholds judge the counters that may creep.
_STILL = (
    *("ecc_uncorrected_volatile", "ecc_uncorrected_aggregate", "ecc_corrected_volatile"),
    *("ecc_corrected_aggregate", "remapped_correctable", "remapped_uncorrectable"),
    *("retired_single_bit", "retired_double_bit"),
)


@dataclass(frozen=True)
class Condition:
    name: str
    met: bool
    detail: str


@dataclass(frozen=True)
class Verdict:
    may_return: bool
    conditions: list[Condition]
    not_covered: list[str]


def verify_node(result: Outcome, readings: Readings) -> Verdict:
    conditions = _conditions(result, readings)
    return Verdict(all(condition.met for condition in conditions), conditions, result.not_covered)


def _conditions(result: Outcome, readings: Readings) -> list[Condition]:
    gpus = [d for d in Fleet(readings).devices if d.labels.keys() & {"uuid", "pci"} or d.samples]
    named = [host.name for host in result.hosts if host.named_by != "file"]
    faults = list(dict.fromkeys(f.title for f in result.findings if f.action != "monitor"))
    unread = [problem.file for problem in result.problems]
    return [
        Condition(
            "one node",
            len(named) < 2,
            f"the evidence names {listed(named)}" if named else "the evidence names no host",
        ),
        Condition(
            "all read",
            not unread,
            f"problems in {listed(unread)}" if unread else count(len(result.files), "file"),
        ),
        Condition("no fault", not faults, listed(faults) or "none found"),
        *(_tested(test, readings, len(gpus)) for test in _NEEDED_TESTS),
        _stable(gpus),
    ]


def _tested(test: str, readings: Readings, gpus: int) -> Condition:
    name = f"{test} test passed"
    results = [
        c for c in readings.checks if c.tool == "diag" and c.name.lower() in (test, f"gpu {test}")
    ]
    if not results:
        return Condition(
            name,
            False,
            "no result: save `dcgmi diag -r 2 -j`. A TPU host has no such test, and needs "
            "a canary job",
        )
    if others := sorted({check.status for check in results} - {"pass"}):
        return Condition(name, False, f"the result was {', '.join(others)}")
    passed = {check.gpu_index for check in results}
    if None not in passed and len(passed) < gpus:
        return Condition(name, False, f"it ran on {len(passed)} of {gpus} GPUs")
    return Condition(name, True, "on every GPU")


def _stable(gpus: list[Device]) -> Condition:
    name, remedy = "counters stable", "`haltdecode collect` takes two"
    if not gpus:
        return Condition(name, False, f"no snapshot of a GPU: {remedy}")
    for gpu in gpus:
        label = gpu.labels.get("uuid") or gpu.labels.get("pci") or "a GPU"
        grown = {s: growth for s in _STILL if (growth := gpu.growth(s)) and _is_apart(gpu, s)}
        if not grown:
            return Condition(
                name, False, f"{label} has no two snapshots of its memory counters: {remedy}"
            )
        for signal, growth in grown.items():
            if growth.amount:
                return Condition(
                    name, False, f"{signal} of {label} grew by {shown('', growth.amount)}"
                )
            values = [sample.values[signal] for sample in gpu.series(signal)[0]]
            if values[-1] < values[0] and values[-1] != values[-2]:
                return Condition(
                    name,
                    False,
                    f"{signal} of {label} was cleared, which proves nothing: take two "
                    "snapshots since",
                )
    return Condition(name, True, f"on {count(len(gpus), 'GPU')}")


def _is_apart(gpu: Device, signal: str) -> bool:
    """Two copies of one snapshot are one snapshot."""
    return any(
        not samples[0].time or samples[0].time != samples[-1].time for samples in gpu.series(signal)
    )
