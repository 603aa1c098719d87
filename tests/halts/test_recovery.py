"""Plans, verdicts, collection and alert rules. Every command here is a stand-in."""

import json
import os
import re
import shutil
import subprocess
import tarfile

import pytest

import haltdecode
from haltdecode.match import catalog
from tests.halts.support import CASES, ROOT, SAMPLES, invoke, query_csv, uuid, valid, write, xid

DIAG = (CASES / "gpu/g33.txt").read_text()
ECC = "ecc.errors.corrected.volatile.total"
needs_promtool = pytest.mark.skipif(not shutil.which("promtool"), reason="promtool is not on PATH")


def plan(*args, stdin=None):
    return valid(json.loads(invoke("plan", *args, "--format=json", stdin=stdin).stdout), "plan")


def on_hosts(*codes):
    return "".join(f"Nov 03 02:41:17 n{n} kernel: {xid(code)}" for n, code in enumerate(codes))


def stand_ins(folder, scripts):
    for name, script in scripts.items():
        write(folder, {name: f"#!/bin/sh\n{script}\n"})
        (folder / name).chmod(0o755)
    return str(folder)


@pytest.mark.parametrize(
    ("path", "repair", "word"),
    [
        (SAMPLES / "gpu_node", "reset", "--gpu-reset -i GPU-a90e37c4"),
        (CASES / "gpu/g01.log", "reboot", "ssh larch-07 'sudo systemctl reboot'"),
        (CASES / "gpu/g35.json", "reset", "--gpu-reset'"),
        (CASES / "gpu/g20.txt", "inspect", "diag -r 3"),
        (CASES / "tpu/t16.log", "replace", "kubectl drain gke-tpu-5d20c7f1-b9xe"),
    ],
)
def test_rule_6_26_28_the_steps_are_in_order(path, repair, word):
    (node,) = plan(path)["nodes"]
    names = [step["name"] for step in node["steps"] if step["name"] != "name the node"]
    assert names == ["cordon", "drain", "save evidence", repair, "diagnose", "canary", "uncordon"]
    assert (node["status"], node["urgency"]) == ("recover", "ticket")
    assert word in invoke("plan", path).output


@pytest.mark.parametrize("path", ["tpu/t38.log", "tpu/t01.log", "gpu/g03.log", "gpu/g37.log"])
def test_no_node_is_taken_out_for_a_job_fault_or_a_first_tpu_fault(path):
    made = plan(CASES / path)
    assert (made["nodes"], len(made["job_advice"])) == ([], 1)


def test_rule_27_the_cap_takes_the_worst_first():
    made = plan("--max-nodes=2", "--fleet-size=50", stdin=on_hosts(62, 62, 79))
    assert [(n["node"], n["status"], bool(n["steps"])) for n in made["nodes"]] == [
        ("n2", "recover", True),
        ("n0", "recover", True),
        ("n1", "wait", False),
    ]


@pytest.mark.parametrize(("fleet", "is_stopped"), [(5, True), (6, False)])
def test_rule_27_past_half_the_fleet_it_stops(fleet, is_stopped):
    made = plan(f"--fleet-size={fleet}", "--max-nodes=9", stdin=on_hosts(62, 62, 62))
    assert bool(made["stop"]) == is_stopped == (made["urgency"] == "page")
    assert any(node["steps"] for node in made["nodes"]) != is_stopped


@pytest.mark.parametrize(
    "args", [[SAMPLES / "retries"], [SAMPLES / "gpu_node", "--recovered=larch-07"]]
)
def test_rule_27_a_repeat_is_taken_out_and_left_to_a_person(args):
    (node,) = plan(*args)["nodes"]
    assert (node["status"], node["urgency"]) == ("stop", "page")
    names = " ".join(step["name"] for step in node["steps"])
    assert "drain save evidence stop" in names
    assert "reset" not in names


@pytest.mark.parametrize("scheduler", ["kubernetes", "slurm"])
@pytest.mark.parametrize(
    "host",
    ["a; touch hit", "$(touch hit)", "a\ntouch hit", "--all", "ALL", "n[1-9]", "a'`touch hit`"],
)
def test_a_log_cannot_alter_a_command(tmp_path, host, scheduler):
    log = json.dumps({"host": host, "message": xid(62, "name=$(touch hit),")}) + "\n"
    script = invoke("plan", f"--scheduler={scheduler}", stdin=log).stdout
    names = ("kubectl", "scontrol", "squeue", "ssh", "scp", "haltdecode", "date")
    path = stand_ins(
        tmp_path / "bin", dict.fromkeys(names, 'echo "$@" >> calls') | {"touch": "> hit"}
    )
    subprocess.run(
        ["/bin/sh", "-ec", script], cwd=tmp_path, env={"PATH": path, "NODE": "n1"}, check=True
    )
    calls = (tmp_path / "calls").read_text()
    assert "n1" in calls
    assert host not in calls
    assert not (tmp_path / "hit").exists()


def test_a_pod_is_resolved_to_its_node():
    assert "kubectl get pod p-1" in invoke("plan", stdin=f"[pod/p-1/c] {xid(62)}").stdout
    entry = {"textPayload": xid(62), "resource": {"labels": {"pod_name": "p-1"}}}
    entry["labels"] = {"compute.googleapis.com/resource_name": "gke-1"}
    assert "kubectl cordon gke-1\n" in invoke("plan", stdin=json.dumps([entry])).stdout


def snapshots(*counts, gpus=2):
    return query_csv(
        *({"gpu": g, "minute": n * 60, ECC: c} for n, c in enumerate(counts) for g in range(gpus))
    )


OLD_XID = f"2026-07-01T08:00:00+0000 n1 kernel: {xid(62)}"
GOOD = {"diag.txt": DIAG, "query.csv": snapshots(5, 5)}


@pytest.mark.parametrize(
    ("files", "args", "unmet"),
    [
        ({}, [], []),
        ({"diag.txt": "no test was run"}, [], ["memory test passed", "pcie test passed"]),
        ({"diag.txt": DIAG[: DIAG.rindex("GPU1")] + "GPU1: Skip |\n"}, [], ["no fault", "pcie test passed"]),
        ({"query.csv": snapshots(5, 5, gpus=4)}, [], ["memory test passed", "pcie test passed"]),
        ({"query.csv": snapshots(5)}, [], ["counters stable"]),
        ({"query.csv": snapshots(5), "s2.csv": snapshots(5)}, [], ["counters stable"]),
        ({"query.csv": snapshots(5, 6)}, [], ["counters stable"]),
        ({"query.csv": snapshots(900, 0)}, [], ["counters stable"]),
        ({"query.csv": snapshots("[N/A]", "[N/A]")}, [], ["counters stable"]),
        ({"kern.log": OLD_XID}, [], ["no fault"]),
        ({"kern.log": OLD_XID}, ["--since=2026-07-01T09:00:00Z"], []),
        ({"kern.log": OLD_XID}, ["--since=2026-07-01T07:00:00Z"], ["no fault"]),
        # No time zone: 01:30 in California is after 08:00 UTC. A day earlier is before it anywhere.
        ({"kern.log": f"[Tue Mar 10 01:30:00 2026] {xid(79).partition('] ')[2]}"}, ["--since=2026-03-10T08:00:00Z"], ["no fault"]),
        ({"kern.log": f"Mar 10 01:30:00 n1 kernel: {xid(79)}"}, ["--since=2026-03-10T08:00:00Z"], ["no fault"]),
        ({"kern.log": f"Mar  9 01:30:00 n1 kernel: {xid(79)}"}, ["--since=2026-03-10T08:00:00Z"], []),
        ({"kern.log": f"2026-03-10T01:30:00-0700 n1 kernel: {xid(79)}"}, ["--since=2026-03-10T08:00:00Z"], ["no fault"]),
        ({"kern.log": f"2026-03-10T09:30:00+0200 n1 kernel: {xid(79)}"}, ["--since=2026-03-10T08:00:00Z"], []),
        ({"kern.log": on_hosts(0, 0).replace("Xid", "ok")}, [], ["one node"]),
        ({"health.json": '{\n"body": '}, [], ["all read"]),
    ],
)  # fmt: skip
def test_rule_4_10_11_a_node_returns_only_on_proof(tmp_path, files, args, unmet):
    done = invoke("plan", "--verify", write(tmp_path, GOOD | files), *args, "--format=json")
    verdict = valid(json.loads(done.stdout), "verify")
    assert [c["name"] for c in verdict["conditions"] if not c["met"]] == unmet
    assert (verdict["may_return"], done.exit_code) == (not unmet, int(bool(unmet)))


def collect(tmp_path, monkeypatch, scripts, *args):
    monkeypatch.setenv("PATH", stand_ins(tmp_path / "bin", scripts))
    logs = [f"--tpu-logs={tmp_path}/tpu_logs", f"--fabric-manager-log={tmp_path}/fm.log"]
    invoke("collect", "-o", tmp_path / "e.tar.gz", "--host=n7", "--interval=0", *logs, *args)
    with tarfile.open(tmp_path / "e.tar.gz") as bundle:
        manifest = valid(json.load(bundle.extractfile("n7/manifest.json")), "bundle")
    return {item["command"]: item["status"] for item in manifest["items"]}, haltdecode.decode(
        tmp_path / "e.tar.gz"
    )


def test_rule_30_collect_notes_what_it_could_not_get(tmp_path, monkeypatch):
    write(tmp_path, {"tpu_logs/tpu_driver.INFO": "started\n", "private": "key"})
    (tmp_path / "tpu_logs/link").symlink_to(tmp_path / "private")
    listing = f"GPU 0: H100 (UUID: {uuid(0)})"
    statuses, result = collect(
        tmp_path,
        monkeypatch,
        {
            "journalctl": (
                "echo 'No journal files were opened due to insufficient permissions.' >&2; exit 1"
            ),
            "dmesg": f"echo '{xid(79)}'",
            "nvidia-smi": f"[ $1 = -L ] && echo '{listing}' || exit 9",
            "lspci": f"exec {shutil.which('sleep')} 60",
        },
        "--timeout=1",
    )
    names = ("journalctl", "dmesg", "nvidia-smi -q", "nvidia-smi -L", "lspci", "dcgmi")
    found = [
        next(s for command, s in statuses.items() if command.startswith(name)) for name in names
    ]
    assert found == ["denied", "ok", "failed", "ok", "timed_out", "missing"]
    assert (result.root_cause.host, result.root_cause.fields["xid"], result.problems) == (
        "n7",
        "79",
        [],
    )
    assert "`lspci -vv` on n7: timed out" in result.not_covered
    assert [os.path.basename(file) for file in result.files if "tpu_logs" in file] == [
        "tpu_driver.INFO"
    ]


def test_a_collected_bundle_and_a_diagnostic_verify_a_node(tmp_path, monkeypatch):
    query = f'{shutil.which("sed")} "s/10:26:13/10:26:13.$$/" {CASES / "gpu/g36/query.txt"}'
    scripts = {"nvidia-smi": f"[ $1 = -q ] && {query}", "dmesg": "exit 1"}
    scripts["journalctl"] = "echo '2026-11-18T10:00:00+0000 other-name kernel: Linux version 6'"
    statuses, result = collect(tmp_path, monkeypatch, scripts)
    assert "dmesg" not in statuses
    assert [host.name for host in result.hosts] == ["n7"]
    assert invoke("plan", "--verify", tmp_path / "e.tar.gz", CASES / "gpu/g33.txt").exit_code == 0


def test_with_nothing_to_collect_nothing_is_written(tmp_path, monkeypatch):
    with pytest.raises(haltdecode.InputError, match="nothing could be collected"):
        collect(tmp_path, monkeypatch, {})
    assert list(tmp_path.iterdir()) == []


def test_a_bundle_of_version_1_is_still_read():
    result = haltdecode.decode(CASES.with_name("kept") / "bundle-v1.tar.gz")
    assert (result.root_cause.host, result.root_cause.action) == ("larch-07", "reset_gpu")
    assert "`dcgmi health -c` on larch-07: missing" in result.not_covered


# For each alert: series that fire it by minute 20, and series that look alike and must not.
ALERTS = {
    "GpuFatalXid": ({"XID_ERRORS": "0x19 79"}, {"XID_ERRORS": "79x20"}),
    "GpuApplicationXid": ({"XID_ERROR": "_x19 31"}, {"XID_ERROR": "0x19 63"}),
    "GpuUncorrectableEcc": ({"ECC_DBE_VOL_TOTAL": "0x19 1"}, {"ECC_DBE_AGG_TOTAL": "3x20"}),
    "GpuRowRemapFailed": ({"ROW_REMAP_FAILURE": "0x19 1"}, {"ROW_REMAP_FAILURE": "0x20"}),
    "GpuMemoryRepairPending": ({"RETIRED_PENDING": "0x19 1"}, {"ROW_REMAP_PENDING": "1x9 0x11"}),
    "GpuRowsRemapped": ({"UNCORRECTABLE_REMAPPED_ROWS": "2x19 3"}, {"UNCORRECTABLE_REMAPPED_ROWS": "2x20"}),
    "GpuPagesRetiring": ({"RETIRED_SBE": "50x20", "RETIRED_DBE": "10x20"}, {"RETIRED_SBE": "5x20", "RETIRED_DBE": "1x20"}),
    "GpuCorrectedEccRising": ({"ECC_SBE_VOL_TOTAL": "0+2x20"}, {"ECC_SBE_VOL_TOTAL": "90000+1x20"}),
    "GpuHot": ({"MEMORY_TEMP": "96x20"}, {"GPU_TEMP": "60x18 95 95"}),
    "GpuThrottled": ({"CLOCKS_EVENT_REASONS": "68x20"}, {"CLOCKS_EVENT_REASONS": "4x19 72"}),
    "GpuPowerBrake": ({"CLOCK_THROTTLE_REASONS": "0x19 128"}, {"CLOCK_THROTTLE_REASONS": "256x20"}),
    "GpuPcieReplays": ({"PCIE_REPLAY_COUNTER": "0+17x20"}, {"PCIE_REPLAY_COUNTER": "9000+15x20"}),
    "GpuPcieSlow": tuple({"PCIE_LINK_GEN": "1x20", "PCIE_MAX_LINK_GEN": "4x20", "GPU_UTIL": load} for load in ("99x20", "0x20")),
    "GpuPcieNarrow": tuple({"PCIE_LINK_WIDTH": width, "PCIE_MAX_LINK_WIDTH": "16x20"} for width in ("8x20", "16x20")),
    "GpuNvlinkErrors": tuple({"NVLINK_CRC_DATA_ERROR_COUNT_TOTAL": values} for values in ("0+9x20", "900x20")),
    "GpuNvlinkRecovered": tuple({"NVLINK_RECOVERY_ERROR_COUNT_TOTAL": values} for values in ("0x19 1", "1x20")),
    "GpuStraggler": tuple({"SM_CLOCK": "1000x20", "GPU_UTIL": load} for load in ("99x20", "0x20")),
}  # fmt: skip


RENAMED_IN_4_9 = {
    "XID_ERRORS": "XID_ERROR",
    "ROW_REMAP_FAILURE": "ROW_REMAP_FAILED",
    "RETIRED_PENDING": "PAGE_RETIRED_PENDING",
    "RETIRED_SBE": "PAGE_RETIRED_SBE_TOTAL",
    "RETIRED_DBE": "PAGE_RETIRED_DBE_TOTAL",
    "UNCORRECTABLE_REMAPPED_ROWS": "ROW_REMAP_UNCORRECTABLE_TOTAL",
    "MEMORY_TEMP": "MEMORY_TEMP_CELSIUS",
    "GPU_TEMP": "GPU_TEMP_CELSIUS",
    "CLOCK_THROTTLE_REASONS": "CLOCKS_EVENT_REASONS",
    "PCIE_REPLAY_COUNTER": "PCIE_REPLAY_TOTAL",
    "NVLINK_CRC_DATA_ERROR_COUNT_TOTAL": "NVLINK_CRC_DATA_ERROR_TOTAL",
    "NVLINK_RECOVERY_ERROR_COUNT_TOTAL": "NVLINK_RECOVERY_ERROR_TOTAL",
}


def as_of_4_9(name, values):
    if name == "SM_CLOCK":
        return "SM_CLOCK_HERTZ", values.replace("x", "000000x")
    if name == "GPU_UTIL":
        return "GPU_UTIL_RATIO", f"0.{values}"
    return RENAMED_IN_4_9.get(name, name), values


@needs_promtool
@pytest.mark.parametrize(
    ("spelled", "label"), [(lambda *old: old, "Hostname"), (as_of_4_9, "hostname")]
)
def test_rule_14_alerts_fire_when_they_should(tmp_path, spelled, label):
    invoke("rules", "-o", tmp_path / "rules.yml")
    assert set(re.findall(r"alert: (\w+)", (tmp_path / "rules.yml").read_text())) == ALERTS.keys()
    hosts = [(f'"{alert}"', pair[0]) for alert, pair in ALERTS.items()]
    hosts += [(f'"not-{alert}"', pair[1]) for alert, pair in ALERTS.items()]
    hosts += [
        (f'"cloud",modelName="{m}"', ALERTS["GpuPcieNarrow"][0])
        for m in ("Tesla T4", "NVIDIA GB200")
    ]
    peer = {"SM_CLOCK": "1980x20", "GPU_UTIL": "99x20"}
    series = [
        {"series": f'DCGM_FI_DEV_{name}{{UUID="{gpu}",{label}={host}}}', "values": values}
        for host, own in hosts
        for gpu, metrics in (("a", own), ("b", peer), ("c", peer))
        for name, values in (spelled(*metric) for metric in metrics.items())
    ]
    firing = {
        "expr": f'count by (alertname, {label}, UUID) (ALERTS{{alertstate="firing"}})',
        "eval_time": "20m",
        "exp_samples": [
            {"labels": f'{{alertname="{alert}",{label}="{alert}",UUID="a"}}', "value": 1}
            for alert in ALERTS
        ],
    }
    tests = [{"interval": "1m", "input_series": series, "promql_expr_test": [firing]}]
    write(tmp_path, {"test.yml": json.dumps({"rule_files": ["rules.yml"], "tests": tests})})
    for args in ("check rules --lint-fatal rules.yml", "test rules test.yml"):
        done = subprocess.run(
            ["promtool", *args.split()], cwd=tmp_path, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stdout + done.stderr


@needs_promtool
def test_findings_are_valid_metrics():
    log = json.dumps({"host": 'a"\\\nb', "message": xid(62)})
    metrics = invoke("--format=prometheus", stdin=log).stdout
    assert 'xid="62"} 1\n' in metrics
    subprocess.run(["promtool", "check", "metrics"], input=metrics, text=True, check=True)


def test_each_of_the_48_rules_is_tested_or_is_advice():
    rows = re.findall(r"(?m)^\| (\d+) \|.*\| (.+) \|$", (ROOT / "docs/gpu-faults.md").read_text())
    assert [int(number) for number, _ in rows] == list(range(1, 49))
    source = "".join(file.read_text() for file in CASES.parent.glob("test_*.py"))
    tested = {
        n for numbers in re.findall(r"def test_rule_([\d_]+)", source) for n in numbers.split("_")
    }
    for number, where in rows:
        advice = re.findall(r"`(\w+)`", where)
        assert ("tested" in where) == (number in tested), number
        assert set(advice) <= catalog.built_in().entries.keys(), number
        assert advice or number in tested, number
