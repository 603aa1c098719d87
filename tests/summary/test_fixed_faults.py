"""What fixing a fault returns, in records that can be worked out by hand. Times are ms."""

import numpy as np
from pytest import approx

from megascale.analysis.dcn.slow_hosts import SlowLink
from megascale.analysis.hosts.stragglers import Straggler
from megascale.analysis.replay import changes, run
from megascale.analysis.replay.record import Exchanges, Record, Stretches, Transfers

LATE = Straggler(0, "late_launch", [0], own_ms=20, peers_ms=0)
SLOW_CHIP = Straggler(0, "slow_chip", [0], own_ms=70, peers_ms=50)
SLOW_LINK = SlowLink([1], slow_gbps=25, healthy_gbps=100)
LAUNCH, SEND, RECV_DONE, END = range(4)


def step_ms(change, *, gbps=(100, 100), compute=(50, 50), launch=(0, 0), together=(0, 1), steps=6):
    """Two hosts compute, and then wait for an exchange that needs 10 ms of a 100 Gbps link."""
    first, hosts = 4 * np.arange(steps), np.arange(2)

    def before(event, times_ms):
        return np.tile(np.outer(times_ms, np.arange(4) == event) * 1e9, steps)

    stretches = Stretches(
        weights=np.append([0, 0], np.full(steps - 2, 1 / (steps - 2))),
        step_ends=first + END,
        compute_ps=before(SEND, compute),
        launch_ps=before(LAUNCH, launch),
        in_slice_ps=before(SEND, (0, 0)),
        meeting=np.full((2, 4 * steps), -1),
        leeway_ps=before(SEND, (0, 0)),
    )
    free = ("setup", "copy_out", "reduce", "copy_back", "delay", "after_recv", "after_send_done")
    exchanges = Exchanges(
        together=np.array(together),
        collective=np.zeros(steps, int),
        send=first + SEND,
        recv_done=first + RECV_DONE,
        chunks=np.ones(steps, int),
        rounds=np.ones(steps, int),
        needs_own_data=np.ones(steps, bool),
        after_recv=np.tile(first + SEND, (2, 1)),
        after_send_done=np.full((2, steps), -1),
        **{f"{name}_ps": np.zeros((2, steps)) for name in free},
    )
    sender, none = np.repeat(hosts, steps), np.zeros(2 * steps, int)
    transfers = Transfers(
        sender=sender,
        receiver=1 - sender,
        occurrence=np.tile(np.arange(steps), 2),
        stage=none,
        host=sender,
        bytes=none + 125e6,
        share=none + 1.0,
        late_ps=none,
        delay_ps=none,
    )
    record = Record(hosts, 0 * hosts, stretches, exchanges, transfers, np.array(gbps, float))
    return run.step_ps(changes.changed(record, changes.Change(**change))) / 1e9


def test_fixing_a_straggler_leaves_a_slow_link_as_slow_as_it_was():
    job = {"gbps": (100, 25), "launch": (20, 0), "together": (0, 0)}
    assert step_ms({}, **job) == approx(20 + 50 + 40)
    assert step_ms({"stragglers": [LATE]}, **job) == approx(50 + 40)
    assert step_ms({"slow_links": [SLOW_LINK]}, **job) == approx(20 + 50 + 10)


def test_a_link_that_is_fixed_with_a_slow_chip_gets_no_faster_than_usual():
    both = {"stragglers": [SLOW_CHIP], "slow_links": [SLOW_LINK]}
    assert step_ms(both, gbps=(100, 25), compute=(70, 50)) == approx(50 + 10)


def test_a_late_host_costs_less_if_its_peer_may_send_before_it_is_ready():
    """The peer's data then crosses while the late host is still computing."""
    assert step_ms({}, launch=(20, 0), together=(0, 0)) == approx(20 + 50 + 10)
    assert step_ms({}, launch=(20, 0), together=(0, 1)) == approx(20 + 50)


def test_a_free_collective_still_waits_for_a_late_peer():
    assert step_ms({"free": [0]}, launch=(20, 0)) == approx(20 + 50)
    assert step_ms({"free": [0]}) == approx(50)
