"""What the transfers of several hosts show together. All timing is simulated."""

from dataclasses import replace
from types import SimpleNamespace
from unittest.mock import patch

import numpy as np
import pytest
from pytest import approx

import megascale
import simulator as sim
from megascale.analysis.dcn import link_fit, link_use, offsets, slow_hosts
from tests.diagnose.test_causes import EXPERTS, NO_TINY_TRANSFERS, analyzed

JOBS = pytest.mark.parametrize("job", [EXPERTS, NO_TINY_TRANSFERS], ids=["tiny", "no_tiny"])


@JOBS
@pytest.mark.parametrize("has_offset", [False, True])
def test_hosts_are_aligned_though_their_clocks_are_further_apart_than_two_chunks(
    tmp_path, job, has_offset
):
    truth, result = analyzed(
        tmp_path, job, clock_error_ms=9, latency_has_offset=has_offset, chunk_bytes=2 << 20
    )
    clocks, starts_ms = result._measured.clocks, list(truth.capture_starts_ms.values())
    shifts_ms = np.array([clocks.shift_ps(host) for host in range(4)]) / 1e9
    assert shifts_ms - shifts_ms[0] == approx(np.array(starts_ms) - starts_ms[0], abs=0.1)


@JOBS
def test_a_latency_that_an_offset_cut_to_zero_is_read_from_its_send(tmp_path, job):
    def mean_ms(has_offset):
        result = analyzed(tmp_path, job, clock_error_ms=40, latency_has_offset=has_offset)[1]
        recorded = [host.tables["transfers"] for host in result._measured.job.hosts]
        assert any((t["end_ps"] == t["start_ps"]).any() for t in recorded) == has_offset
        received = result._measured.network.received
        return [(t["end_ps"] - t["start_ps"])[t["bytes"] >= 1 << 20].mean() / 1e9 for t in received]

    assert mean_ms(has_offset=True) == approx(mean_ms(has_offset=False), rel=0.05)


def together(result):
    return len(set(result._measured.replayer.recording.record.exchanges.together.tolist()))


def test_a_runtime_that_sends_at_once_holds_no_device_for_another(tmp_path):
    job = replace(EXPERTS, faults=(sim.LateLaunch(1, 12),))
    assert together(analyzed(tmp_path, job)[1]) == 16


def test_a_runtime_that_waits_for_the_receiver_is_told_from_that(shared):
    result = megascale.analyze(shared / "waits/slow_chip_on_a_full_link")
    assert together(result) < len(result._measured.replayer.recording.record.hosts)


def test_times_that_are_mostly_unknown_give_no_rate_for_the_replay(tmp_path):
    """The older record has no sends, and nothing tiny shows these clocks' offsets."""
    job = replace(NO_TINY_TRANSFERS, host_records="older", clock_error_ms=5)
    truth, result = analyzed(tmp_path, job)
    assert "slow_link" in result.verdict.untested
    doubled_ms = result.whatif(bandwidth=2).predicted_step_ms
    assert doubled_ms == approx(truth.step_ms_with_double_bandwidth, rel=0.03)


def test_what_a_missing_host_was_sent_still_loads_the_senders_link(tmp_path):
    """Without that load, half of each slow transfer would look like a delay off the link."""
    job = replace(EXPERTS, slices=3, faults=(sim.SlowLink(1, 0.3),), tail_share=0)
    sent = analyzed(tmp_path, job, [0, 1])[1]._measured.replayer.recording.record.transfers
    assert sent.delay_ps[(sent.host == 1) & (sent.bytes > 1 << 20)].mean() < 3e9


def test_devices_that_were_never_out_of_step_do_not_drift_apart_in_the_replay(shared):
    assert megascale.analyze(shared / "captures/slow_network")._measured.replayer.misfit < 0.02


def test_a_missing_hosts_clock_is_not_read_from_tiny_transfers_that_all_queued():
    """Host 1 gets them 15 ms late. Host 0's are cut to 0, so the sender's clock isn't behind."""

    def tiny(took_ps):
        row = {"peer": 2, "bytes": 64, "start_ps": 0, "end_ps": took_ps}
        return {name: np.array([value]) for name, value in row.items()}

    job = SimpleNamespace(hosts=[0, 1], link=SimpleNamespace(gbps=100))
    for at_host_0_ps, is_placed in ((0, False), (15e9, True)):
        found = offsets.Offsets.unknown(3)
        found.group[:2] = found.ahead_ps[:2] = 0
        received = {0: tiny(at_host_0_ps), 1: tiny(15e9)}
        offsets._add_hosts_with_no_file(job, found, received)
        assert np.isfinite(found.ahead_ps[2]) == is_placed


@pytest.mark.parametrize("slow", [0, 2])
def test_sound_hosts_clocks_are_not_related_through_a_slow_link(tmp_path, slow):
    job = sim.Job(
        "old_v5e_scatter", 4, host_records="older", clock_error_ms=9, link_efficiency=0.45
    )
    truth, result = analyzed(tmp_path, job, faults=(sim.SlowLink(slow, 0.27),))
    true_ms = np.array(list(truth.clock_offsets_ms.values()))
    error_ms = np.delete(result._measured.network.offsets.ahead_ps / 1e9 - true_ms, slow)
    assert np.ptp(error_ms) < 1.5  # and 5 ms through the slow link


def test_one_late_transfer_among_many_does_not_lower_its_links_rate():
    """Twenty transfers cross one by one, but the last is held up for a long time."""
    end_ps = np.append(np.arange(1, 20), 100) * 1e9
    found = link_use.busy_periods(np.zeros(20, int), np.zeros(20), end_ps, np.full(20, 1e6))
    assert (found["length_ps"], found["bytes"]) == (approx([20e9]), approx([20e6]))


@pytest.mark.parametrize("error_ms", [2, 3, 4])
def test_links_that_carry_transfers_with_no_time_are_not_called_slow(tmp_path, error_ms):
    job = replace(NO_TINY_TRANSFERS, slices=3, hosts_per_slice=4, steps=3, host_records="older")
    assert analyzed(tmp_path, job, clock_error_ms=error_ms)[1]._measured.slow_links == []


def test_a_slow_link_shows_in_brief_transfers_though_the_latency_is_only_assumed(tmp_path):
    job = sim.Job(sim.Synthetic(2, 12, buffer_bytes=8 << 20), 3, host_records="older")
    result = analyzed(tmp_path, job, clock_error_ms=0.1, faults=(sim.SlowLink(0, 0.72),))[1]
    assert (result.verdict.kind, result.verdict.hosts) == ("slow_link", ["sim-slice0-w-0"])


def test_a_pair_that_is_timed_one_way_does_not_make_the_other_pairs_look_slow():
    # The clocks' error adds to one direction what it takes from the other. Pair 0-3 lacks one.
    ends = np.array([[0, 1], [0, 2], [1, 2], [1, 3], [2, 3], [0, 3]])
    times = np.array([[54, 77], [54, 79], [64, 69], [64, 67], [63, 67], [54, np.nan]])
    times = times[:, :, None] * (1 + 0.01 * np.cos(np.arange(48)).reshape(6, 1, 8))
    job = SimpleNamespace(is_whole=True, topology=SimpleNamespace(slice_count=4))
    network = SimpleNamespace(job=job, names=list("abcd"), assumed=[[3], [], [], []])

    def slow(error):
        pairs = link_fit.Pairs(ends, times, np.full(4, np.nan), True, True, error)
        with patch.object(slow_hosts, "measure_pairs", return_value=pairs):
            return slow_hosts.find_slow_links(network, 0.03, 0.001).suspects

    assert slow(0) and not slow(link_fit._clock_error(network, times))


def test_a_rate_is_estimated_when_too_few_transfers_have_a_time(tmp_path):
    job = replace(NO_TINY_TRANSFERS, host_records="older", clock_error_ms=9)
    truth, result = analyzed(tmp_path, job)
    assert result._measured.rates.is_estimate and "slow_link" in result.verdict.untested
    assert result._measured.rates.achieved_gbps == approx(200 * truth.job.link_efficiency, rel=0.2)
    assert result.verdict.message.endswith("to rule out one slow link.")


def test_a_few_transfers_with_no_time_leave_the_rate_a_recorded_one(tmp_path):
    job = sim.Job("v6e_experts", slices=8, steps=4, chunk_bytes=1 << 20)
    measured = analyzed(tmp_path, job, only=[0])[1]._measured
    assert 0.9 < measured.network.timed_share < 1 and not measured.rates.is_estimate
