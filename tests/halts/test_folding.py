"""Folding the copies of a fault must not change any rule's answer."""

import random

import pytest

import haltdecode
from haltdecode.match import folding
from haltdecode.read import passages
from tests.halts.support import verdict, xid


def aer(at):
    return (
        f"[{at:.6f}] nvidia 0000:4b:00.0: PCIe Bus Error: severity=Corrected, type=Physical Layer\n"
    )


HOURLY = "".join(aer(3600 * n) for n in range(1, 601))


def test_errors_that_are_hours_apart_are_no_burst():
    assert verdict(HOURLY) is None


def test_a_burst_after_many_lone_errors_is_found():
    late = "".join(aer(3600 * 700 + 100 * n) for n in range(5))
    assert haltdecode.decode(HOURLY + late).root_cause.fields["errors"] == "605"


def test_the_last_line_of_a_long_run_counts():
    advice = "GPU recovery action changed from 0x0 (None) to {:#x} (x)"
    codes = [1, 2] * 50 + [1] * 50 + [2]
    log = "".join(xid(154, advice.format(code), at=n) for n, code in enumerate(codes))
    assert haltdecode.decode(log).root_cause.action == "reboot_node"


@pytest.mark.parametrize("seed", range(4))
def test_the_answer_is_the_same_as_with_every_event_kept(seed, monkeypatch):
    rng, at, lines = random.Random(seed), 0, []
    for _ in range(600):
        at += rng.choices([0.1, 7, 70, 700], [30, 5, 5 * seed, seed])[0]
        lines.append(xid(31, f"pid={rng.choice([7] * 9 + [rng.randrange(99)])}, x", at=at))

    def answer():
        found = haltdecode.decode("".join(lines)).root_cause
        return found.action, found.incidents, found.fields, found.time

    folded = answer()
    monkeypatch.setattr(folding, "_KEPT_AT_START", 10**9)
    monkeypatch.setattr(passages, "_FLOOD_LINES", 10**9)
    assert folded == answer()


def test_more_runs_than_can_be_kept_are_a_problem(monkeypatch):
    monkeypatch.setattr(folding, "_MAX_UNQUOTED", 10)
    assert [problem.kind for problem in haltdecode.decode(HOURLY).problems] == ["over_limit"]
