"""The JSON reader gives what the `json` module would, wherever its blocks happen to end."""

import io
import json

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from megascale import InputError
from megascale._common.arrays import MISSING
from megascale.read import json_events
from megascale.read.json_trace import read_json_trace

TEXT = st.text('a "\\\n{}[],:é日', min_size=1, max_size=6)
EVENT = st.fixed_dictionaries(
    {
        "args": st.fixed_dictionaries({"note": TEXT, "id": st.integers(-5, 5), "x": st.just([{}])}),
        "name": TEXT,
        "ph": st.just("X"),
        "pid": st.just(1),
        "ts": st.integers(0, 10**6).map(lambda n: n / 8),
        "dur": st.integers(0, 99),
    }
)


@pytest.fixture(params=["C", "protobuf"], autouse=True)
def _either_scanner(request, monkeypatch):
    monkeypatch.setenv("MEGASCALE_SCANNER", request.param)


def read(text):
    return read_json_trace("t.json", io.BytesIO(text.encode()))


@settings(derandomize=True, deadline=None, max_examples=30, suppress_health_check=list(HealthCheck))
@given(st.lists(EVENT, min_size=1, max_size=4), st.integers(1, 300), st.sampled_from([None, 1]))
def test_every_name_time_and_stat_is_kept(monkeypatch, given_events, block_bytes, indent):
    monkeypatch.setattr(json_events, "_BLOCK_BYTES", block_bytes)
    whole = {"traceEvents": [*given_events, {}], "after": 1}
    [plane] = read(json.dumps(whole, indent=indent, ensure_ascii=bool(indent))).planes.values()
    events = plane.events(stats=["note", "id"])
    names = plane.metadata["name"].take(events.row).strings()
    stats = events.stats["note"].strings(), events.stats["id"].integers()
    assert list(zip(names, events.start_ps, events.duration_ps, *stats, strict=True)) == [
        (e["name"], e["ts"] * 10**6, e["dur"] * 10**6, e["args"]["note"], e["args"]["id"])
        for e in given_events
    ]


def test_a_key_is_the_same_however_it_is_spelt_and_its_last_value_counts():
    args = ['"n": 1', r'"\u006e": "two"', '"n": "x", "n": 3', '"m": 4']
    events = (f'{{"ph": "X", "name": "a", "ts": 1, "args": {{{each}}}}}' for each in args)
    [plane] = read(f"[{', '.join(events)}]").planes.values()
    found = plane.events(stats=["n"]).stats["n"]
    assert found.number.tolist() == [1, MISSING, 3, MISSING]
    assert found.strings() == ["", "two", "", ""]


def test_a_byte_that_is_not_utf8_costs_only_its_own_letter():
    data = b'[{"ph": "X", "name": "caf\xe9", "ts": 1}, {"ph": "X", "name": "\\n\xe9", "ts": 2}]'
    [plane] = read_json_trace("t.json", io.BytesIO(data)).planes.values()
    assert plane.metadata["name"].strings() == ["caf\ufffd", "\n\ufffd"]


def test_events_with_no_usable_time_are_counted():
    times = ['"ts": 1', '"ts": "soon"', '"dur": 1', '"ts": 1e99', '"ts": 1, "dur": -1']
    trace = read("[" + ", ".join(f'{{"ph": "X", "name": "a", {time}}}' for time in times) + "]")
    assert trace.problems[0].message.endswith("were left out (4).")


@pytest.mark.parametrize(
    ("text", "kind"),
    [
        ('[{"ph": "X" "name": "a", "ts": 1, "dur": 1}]', "damaged_file"),
        ('{"traceEvents": [{"ph": "X", "name": "a', "truncated_file"),
        ('{"displayTimeUnit": "n', "truncated_file"),
        ('{"lr": 1}', "not_a_profile"),
        ("[]", "not_a_profile"),
    ],
)
def test_json_that_is_no_whole_trace_is_named(text, kind):
    with pytest.raises(InputError) as raised:
        read(text)
    assert raised.value.kind == kind
