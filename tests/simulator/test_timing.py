"""Timing that can be worked out by hand, and what must hold in any run."""

from dataclasses import replace

import numpy as np
import pytest

from simulator import (
    PROGRAMS,
    HostOverhead,
    Job,
    LateLaunch,
    MovingPauses,
    SlowChip,
    SlowLink,
    Synthetic,
    TailLatency,
    draw,
    simulate,
)
from simulator.network import Clock, Link
from simulator.plan import routes


def one_layer(compute_ms, **changes):
    """One all-reduce of 12 MB a device, around one fusion, on 3 hosts of 4 devices.

    A host sends 4 x 16 MB, which takes 2.56 ms at 200 Gbps and 5.12 ms at half that. With two
    phases of 0.1 ms latency and two stagings of 0.3 ms, the result is back after 5.92 ms.
    """
    program = Synthetic(1, 1, buffer_bytes=12_000_000, fusion_cycles=round(compute_ms * 1.75e6))
    job = Job(program, slices=3, link_efficiency=0.5, op_noise=0, transfer_noise=0)
    return simulate(replace(job, **changes))


def near(ms):
    return pytest.approx(ms, abs=0.005)  # the four transfer ops take 1 us each


def test_a_link_is_shared_equally():
    clock, ends = Clock(), {}
    link = Link(clock, 1.0, lambda time_ps, transfer: ends.update({transfer: time_ps}))
    link.carry(0, 100, [0])
    clock.at(40, lambda now_ps, _: link.carry(now_ps, 10, [1, 2]))
    clock.run()
    assert ends == {1: 70, 2: 70, 0: 120}


def test_an_exposed_all_reduce():
    truth = one_layer(1).truth
    assert truth.host_bytes == 64_000_000
    assert truth.wire_ms == pytest.approx(2.56)
    assert truth.in_flight_ms == near(5.32)
    assert truth.dcn_stall_ms == near(4.92)
    assert truth.step_ms == near(6.02)  # with 0.1 ms to launch
    assert truth.step_ms_with_double_bandwidth == near(6.02 - 2.56)


def test_a_hidden_all_reduce():
    truth = one_layer(10).truth
    assert truth.step_ms == near(10.1)
    assert truth.step_ms_with_double_bandwidth == truth.step_ms
    assert (truth.kind, truth.hosts) == ("healthy", ())


@pytest.mark.parametrize(
    ("compute_ms", "efficiency", "kind"),
    [
        (1, 0.25, "bandwidth_bound"),  # 2.56 ms at line rate, against 1.1
        (4, 0.25, "slow_network"),
        (2.6, 0.9, "bandwidth_bound"),  # it fits at line rate, but not at 90% of it
        (3.1, 0.9, "poor_overlap"),  # 3.04 ms in flight, against 3.2
    ],
)
def test_verdicts_on_the_network(compute_ms, efficiency, kind):
    assert one_layer(compute_ms, link_efficiency=efficiency).truth.kind == kind


def test_the_margin_is_the_distance_to_a_threshold():
    truth = one_layer(1, faults=(LateLaunch(1, 0.4),)).truth
    assert truth.kind == "straggler"
    assert truth.margin == pytest.approx(1 - 0.05 * 6.42 / 0.4, abs=0.005)
    assert "late hosts" in truth.nearest


@pytest.mark.parametrize(
    ("fault", "cost_ms", "kind", "hosts"),
    [
        (LateLaunch(1, 2), 2, "straggler", ("sim-slice1-w-0",)),
        (LateLaunch(1, 0.1), 0.1, "bandwidth_bound", ()),
        (SlowChip(2, 2), 0, "bandwidth_bound", ()),  # hidden behind the transfer
        (SlowLink(0, 0.5), 5.12, "slow_link", ("sim-slice0-w-0",)),
        (TailLatency(1, share=1), 2, "bandwidth_bound", ()),  # once in each phase
        (HostOverhead(0.5), 0.5, "bandwidth_bound", ()),
    ],
)
def test_what_a_fault_costs(fault, cost_ms, kind, hosts):
    truth = one_layer(1, faults=(fault,), steps=8, stagger_steps=0).truth
    assert truth.step_ms_without_fault == near(6.02)
    assert truth.fault_costs_ms[0] == near(cost_ms)
    assert (truth.kind, truth.hosts) == (kind, hosts)


def test_a_slow_chip_slows_only_its_own_compute():
    run = one_layer(1, faults=(SlowChip(2, 3, core=1),))
    [fusion] = (n for n, slot in enumerate(run.program.slots) if slot.role == "compute")
    durations_ms = (run.timeline.op_end - run.timeline.op_start)[:, 0, fusion] / 1e9
    assert durations_ms.tolist() == [1] * 9 + [3] + [1] * 2


def test_moving_pauses_name_no_host():
    run = one_layer(1, faults=(MovingPauses(30),), steps=6)
    idle_ms = (run.timeline.run_start[::4, 1:] - run.timeline.run_end[::4, :-1]) / 1e9
    assert ((idle_ms > 30).sum(axis=0) == 1).all()
    assert (idle_ms > 30).any(axis=1).all()
    assert run.truth.fault_costs_ms[0] > 20
    assert run.truth.hosts == ()


def test_two_slices_name_the_pair_and_two_hosts_name_nobody():
    fault = (SlowLink(3, 0.25),)
    truth = one_layer(1, slices=2, hosts_per_slice=2, faults=fault).truth
    assert (truth.kind, truth.hosts) == ("slow_link", ("sim-slice0-w-1", "sim-slice1-w-1"))
    assert one_layer(3, slices=2, faults=(SlowLink(1, 0.25),)).truth.kind == "slow_network"


def test_an_ici_collective_holds_the_slice_for_its_slowest_chip():
    job = Job("v5p_two_hosts_a_slice", slices=1, hosts_per_slice=2, steps=2)
    assert simulate(job).truth.kind == "no_dcn"
    run = simulate(replace(job, faults=(SlowChip(1, 1.5),)))
    meetings = [slot.role == "ici" for slot in run.program.slots]
    assert not np.ptp(run.timeline.op_end[:, :, meetings], axis=0).any()
    assert (run.truth.kind, run.truth.hosts) == ("straggler", ("sim-slice0-w-1",))


@pytest.mark.parametrize("program", PROGRAMS)
def test_cause_comes_before_effect_and_no_link_is_overfull(program):
    job = Job(program, slices=3, steps=1, stagger_steps=0, link_efficiency=0.9, transfer_noise=0.2)
    run = simulate(job)
    times, truth = run.timeline, run.truth
    assert (times.op_start[..., 1:] == times.op_end[..., :-1]).all()
    for number, slot in enumerate(run.program.slots):
        end = times.op_end[..., number]
        if slot.role == "send":
            assert (end <= times.to_host_start[..., slot.link]).all()
        elif slot.role == "send-done":
            assert (end >= times.to_host_end[..., slot.link]).all()
        elif slot.role == "recv-done":
            assert (end >= times.to_device_end[..., slot.link]).all()
    for number, route in enumerate(routes(run.program, 3)):
        assert (times.sent_start[..., number] >= times.to_host_end[..., route.exchange]).all()
        assert (times.received_end[..., number] <= times.to_device_start[..., route.exchange]).all()
    assert truth.wire_ms < truth.in_flight_ms
    assert truth.wire_ms < truth.step_ms


@pytest.mark.parametrize(
    ("program", "device_bytes"),
    [
        ("v5p_pipeline", 12 * 50_331_648 + 768),  # two loops of 6 trips, and the loss
        ("v6e_experts", 3 * 50_331_648 * 3 // 4 + 768),
        (
            "old_v5e_scatter",
            (75_497_472 + 201_326_592) * 3 // 4 + (50_331_648 + 18_874_368) * 3 + 768,
        ),
    ],
)
def test_bytes_of_each_transfer_type(program, device_bytes):
    assert simulate(Job(program, slices=4, steps=1)).truth.host_bytes == 4 * device_bytes


def test_draws_repeat_and_vary():
    jobs = [draw(seed) for seed in range(120)]
    assert jobs[:5] == [draw(seed) for seed in range(5)]
    assert {job.program for job in jobs} == set(PROGRAMS)
    assert {job.slices for job in jobs} >= {1, 2, 4, 16}
    assert len({type(fault) for job in jobs for fault in job.faults}) == 6


@pytest.mark.parametrize(
    "changes",
    [
        {"program": "resnet"},
        {"steps": 0},
        {"link_efficiency": 80},
        {"host_records": "all"},
        {"faults": (SlowLink(4, 0.5),)},
        {"faults": (SlowLink(0, 0),)},
        {"dropped_buffers": (0,), "steps": 1},
    ],
)
def test_an_impossible_job_is_refused(changes):
    with pytest.raises(ValueError):
        simulate(Job(**changes))
