"""The C scanner sums ordinary ops itself, and must leave every other kind to Python."""

import pytest

import megascale
from megascale._native.op_pass import OpPass
from tests import traces
from tests.traces import US, Op

STEPS, PERIOD = 60, 1000
KERNEL = '%attention = f32[8]{0} custom-call(f32[8]{0} %x), custom_call_target="tpu_custom_call"'
ODD = 2500  # an event that is far from the first and the last run, which always come to Python


def long_line():
    send, recv, send_done, recv_done = traces.collective()
    texts = [
        *[Op(traces.FUSION, "loop fusion", program_id=7)] * 40,
        Op(send, "host send", program_id=7),
        Op(recv, "host recv", program_id=7),
        Op(KERNEL, "custom-call", program_id=7),
        *[Op(traces.PSUM, "all-reduce", program_id=7)] * 30,
        Op(send_done, "host send-done", program_id=7),
        Op(recv_done, "host recv-done", program_id=7),
    ]
    ops, runs = traces.repeated([(t, 10 * i, 9) for i, t in enumerate(texts)], PERIOD, STEPS)
    events = []
    for text, start, duration in ops:
        stats = {"device_offset_ps": (start + 1) * US, "device_duration_ps": 8 * US}
        events.append([text, start, duration, stats | ({"flops": start} if text == KERNEL else {})])
    return events, runs


def with_no_change(events):
    pass


def with_no_chip_times(events):
    events[ODD][3] = {}


def with_a_fraction(events):
    events[ODD][3]["device_duration_ps"] = 2.5 * US


def with_two_swapped(events):
    events[ODD], events[ODD + 1] = events[ODD + 1], events[ODD]


def with_no_program(events):
    events[ODD][0] = traces.PSUM.replace("psum.3", "psum.4")


def with_a_negative_duration(events):
    events[ODD][2] = -5


@pytest.mark.parametrize(
    "change",
    [
        *(with_no_change, with_no_chip_times, with_a_fraction, with_two_swapped),
        *(with_no_program, with_a_negative_duration),
    ],
)
def test_both_scanners_give_one_result(tmp_path, monkeypatch, change):
    events, runs = long_line()
    change(events)
    message = traces.space(events, runs)
    in_c = traces.analyze(tmp_path, message)
    assert sum(op["occurrences"] for op in in_c["ops"]) == len(events)
    monkeypatch.setenv("MEGASCALE_SCANNER", "protobuf")
    assert in_c == traces.analyze(tmp_path, message)


def test_most_ordinary_ops_never_reach_python(tmp_path, monkeypatch):
    events, runs = long_line()
    seen, add = [], OpPass.add
    monkeypatch.setattr(OpPass, "add", lambda *given: seen.append(len(given[1])) or add(*given))
    traces.analyze(tmp_path, traces.space(events, runs))
    assert 0 < sum(seen) < len(events) / 4


def test_an_absurd_time_among_ordinary_ops_is_damage(tmp_path):
    events, runs = long_line()
    events[ODD][2] = 2**61 // US
    with pytest.raises(megascale.InputError, match="damaged"):
        traces.analyze(tmp_path, traces.space(events, runs))
