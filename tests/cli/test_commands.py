"""The command as users and their scripts meet it."""

import csv
import gzip
import io
import json
import os
import pty
import subprocess
import sys

import jsonschema
import pyarrow.parquet
import pytest
from matplotlib.figure import Figure
from pytest import approx

import megascale
from megascale.export.verify import verify
from megascale.model.tables import PUBLIC
from megascale.read.discover import discover
from megascale.report.plots import NAMES
from megascale.summary.run.all_hosts import summarize_hosts
from tests import traces
from tests.traces import SAMPLES, command
from tools import json_schemas

SLOW, DUMP = SAMPLES / "slow_link", SAMPLES / "dumps/v5p_pipeline"
FULL = SAMPLES / "poor_overlap"  # it has DCN traffic and a record of memory
EVERY = [
    ("analyze", SLOW),
    ("analyze", SAMPLES / "straggler", "--by", "core"),
    ("explain", SLOW, "ppermute.12_0"),
    ("whatif", SLOW, "--bandwidth", "2"),
    ("hlo", DUMP),
    ("compare", SAMPLES / "poor_overlap", SAMPLES / "healthy"),
    ("compare", DUMP, SAMPLES / "dumps/v6e_experts"),
    ("check", SLOW, "--max-step-ms", "1", "--forbid", "healthy"),
]


@pytest.mark.parametrize("arguments", EVERY, ids=lambda arguments: arguments[0])
def test_json_keeps_its_schema_and_text_its_80_columns(arguments, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    schema = json_schemas.schema(arguments[0])
    document = json.loads(command(*arguments, "--format", "json").stdout, parse_constant=int)
    jsonschema.validate(document, schema)
    for row in document.get("collectives", ())[:1]:
        assert row.keys() <= schema["properties"]["collectives"]["items"]["properties"].keys()
    done = command(*arguments)
    prose = [line for line in done.stdout.splitlines() if not line.lstrip().startswith("https://")]
    assert done.stderr == "" and 40 < max(map(len, prose)) <= 80 and "\x1b" not in done.stdout


def names(*options):
    return [
        row["name"]
        for row in csv.DictReader(
            io.StringIO(command("analyze", SLOW, "--format", "csv", *options).stdout)
        )
    ]


def test_sort_filter_and_top():
    assert names()[-1] == "all-reduce_0"
    assert (
        names("--sort", "slack", "--top", "1")
        == names("--filter", "bytes<1000")
        == ["all-reduce_0"]
    )
    assert names("--sort", "name:desc", "--filter", "one_to*") == ["ppermute.14_0", "ppermute.12_0"]
    for wrong in (
        ("--sort", "speed"),
        ("--filter", "stall_ms>much"),
        ("--machine", "v99"),
        ("--link-gbps", "0"),
    ):
        done = command("analyze", SLOW, *wrong)
        assert done.returncode == 2 and wrong[0] in done.stderr and "internal" not in done.stderr


def test_out_writes_every_table_and_plot_and_never_into_the_input(tmp_path):
    assert command("analyze", FULL, "--out", tmp_path).returncode == 0
    result = megascale.analyze(FULL)
    assert [name for name, table in result.tables.items() if not table.num_rows] == ["compiles"]
    for name, table in result.tables.items():
        assert pyarrow.parquet.read_table(tmp_path / f"{name}.parquet").equals(table)
        assert len((tmp_path / f"{name}.csv").read_text().splitlines()) == table.num_rows + 1
        assert table.schema.equals(PUBLIC[name])
    assert all((tmp_path / f"{name}.png").read_bytes().startswith(b"\x89PNG") for name in NAMES)
    refused = command("analyze", SLOW, "--out", SLOW / "out")
    assert refused.returncode == 2 and not (SLOW / "out").exists()


@pytest.fixture(scope="module")
def results():
    """Of a job with DCN traffic, and of one whose ops state their costs."""
    return megascale.analyze(FULL), megascale.analyze(SAMPLES / "one_slice")


@pytest.mark.parametrize("name", NAMES)
def test_a_plot_draws_on_given_axes(results, name):
    figure, result = Figure(), results[name == "roofline"]
    assert getattr(result.plot, name)(ax=figure.subplots()) is figure
    assert figure.axes[0].has_data()


@pytest.mark.parametrize("name", [name for name in NAMES if name not in ("steps", "scopes")])
def test_a_plot_says_when_there_is_nothing_to_draw(tmp_path, name):
    bare = megascale.analyze(traces.save(tmp_path, traces.space([(traces.FUSION, 0, 5)])))
    assert "no " in getattr(bare.plot, name)().axes[0].texts[0].get_text().lower()


def test_names_stay_text(tmp_path):
    name = "=1+1 <b>*x*|$a^{$ \x1b[2J[red]"
    send, recv, _, done = traces.collective(name)
    traces.save(
        tmp_path / "in",
        traces.space(*traces.repeated([(send, 0, 1), (recv, 1, 1), (done, 9, 80)], 100)),
        "@host",
    )
    shown = {
        form: command("analyze", tmp_path / "in", "--format", form, "--by", "host").stdout
        for form in ("table", "csv", "markdown")
    }
    assert not any("\x1b" in text for text in shown.values())
    assert "[red]" in shown["table"] and r"\<b\>\*x\*\|" in shown["markdown"]
    assert (
        command("analyze", tmp_path / "in", "--by", "host", "--out", tmp_path / "out").returncode
        == 0
    )
    for text in (shown["csv"], (tmp_path / "out/collectives.csv").read_text()):
        [row] = csv.DictReader(io.StringIO(text))
        assert (row["name"][:5], row["host"]) == ("'=1+1", "'@host")
    assert "<b>" not in megascale.analyze(tmp_path / "in")._repr_html_()


def test_xprof_agrees_and_leaves_no_cache(tmp_path):
    for host, data in traces.hosts_of("poor_overlap").items():
        (tmp_path / f"{host}.xplane.pb").write_bytes(data)
    done = command("analyze", tmp_path, "--verify", "--format", "json")
    verified = json.loads(done.stdout)["verify"]
    assert (done.returncode, verified["compared"], verified["differences"]) == (0, 12, [])
    assert len(list(tmp_path.iterdir())) == 2
    with discover([tmp_path]) as capture:
        hosts, _ = summarize_hosts(capture)
        rows = megascale.analyze(tmp_path, by="core").to_dict()["collectives"]
        row = next(row for row in rows if (row["host"], row["core"]) == (hosts[0].host, 0))
        row["stall_ms"] += 0.01
        [difference] = verify(capture, hosts[:1], rows, set())["differences"]
    assert (difference["name"], difference["column"]) == (row["name"], "stall_ms")


def test_raw_events():
    profile = megascale.load(SLOW)
    events = profile.events(host=profile.hosts[0], line="XLA Ops", plane="*TPU:0").to_pandas()
    ours = megascale.analyze(SLOW, by="core").ici.query("host == @profile.hosts[0] and core == 0")
    assert events.query("category == 'all-reduce'").duration_ps.sum() / 1e9 == approx(
        ours.total_ms.sum()
    )
    actions = profile.events(
        plane="*Megascale*", stats=["buffer_sizes", "action_duration_ns"]
    ).to_pandas()
    assert (
        actions.buffer_sizes.dropna().str.contains("->").all()
        and actions.action_duration_ns.max() > 10**6
    )
    with pytest.raises(megascale.InputError, match="no such host"):
        profile.events(host="nobody")


def test_export_puts_hosts_and_their_rates_on_one_clock(tmp_path):
    out = tmp_path / "trace.json.gz"
    options = ("--steps", "1", "--hosts", "*slice0*,*slice1*")
    assert command("export", SLOW, "-o", out, *options).returncode == 0
    events = json.loads(gzip.decompress(out.read_bytes()))["traceEvents"]
    slices = {(e["pid"], e["tid"], e["ts"]): e for e in events if e["ph"] == "X"}
    assert min(e["ts"] for e in events if "ts" in e) >= 0
    slow = [
        e["args"]["Gbps"]
        for e in events
        if (e["ph"], e["pid"]) == ("C", 2) and e["args"].get("Gbps", 0) > 1
    ]
    assert 25 < sorted(slow)[len(slow) // 2] < 70  # a third of 80% of 200 Gbps, when it is full
    true_ms, errors = json.loads(SLOW.with_suffix(".json").read_text())["capture_starts_ms"], []
    for pid, host in enumerate(["sim-slice0-w-0", "sim-slice1-w-0"], 1):
        shown = [
            e
            for e in slices.values()
            if (e["pid"], e["cat"]) == (pid, "host recv-done") and e["dur"] > 99
        ][-1]
        raw = megascale.load(SLOW).events(host, "XLA Ops").to_pandas()
        [start_ps] = raw.start_ps[abs(raw.duration_ps - shown["dur"] * 1e6) < 1000]
        errors.append(shown["ts"] / 1e3 - start_ps / 1e9 - true_ms[host])
    assert errors[0] == approx(errors[1], abs=0.2)
    assert command("export", SLOW, "-o", out, "--steps", "90-99").returncode == 2


def test_shrink_keeps_fewer_steps_and_no_names(tmp_path):
    assert command("shrink", SLOW, "--out", tmp_path, "--steps", "2", "--anonymize").returncode == 0
    result = megascale.analyze(tmp_path)
    assert (result.step.count, result.verdict.kind, result.verdict.hosts) == (
        2,
        "slow_link",
        ["host-1"],
    )
    content = b"".join(gzip.decompress(file.read_bytes()) for file in tmp_path.iterdir())
    assert not any(secret in content for secret in (b"sim-", b".py", b"jvp", b"dot_general"))
    assert "already holds host-0" in command("shrink", SLOW, "--out", tmp_path).stderr
    assert len(list(tmp_path.iterdir())) == 4


@pytest.mark.parametrize("scanner", ["C", "protobuf"])
def test_version_names_the_scanner(scanner):
    assert (
        f"({scanner} scanner)"
        in command("--version", env=os.environ | {"MEGASCALE_SCANNER": scanner}).stdout
    )


def start(*arguments, **options):
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | options
    return subprocess.Popen([sys.executable, "-m", "megascale", *map(str, arguments)], **options)


def test_a_terminal_gets_a_progress_bar():
    ours, theirs = pty.openpty()
    start("analyze", SLOW, stderr=theirs, env=os.environ | {"TERM": "xterm"}).communicate()
    assert b"Reading hosts" in os.read(ours, 1 << 16)
