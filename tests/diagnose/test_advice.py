"""The flags that remedies suggest, and what is said about a link's rate."""

import lzma
import re
import shutil
import sys

import pytest

import megascale
import simulator
from megascale.diagnose import flags
from tests.traces import ROOT, SAMPLES
from tools import try_flags

DUMP = SAMPLES / "dumps/v6e_experts"
SUGGESTED = {name: value for s in flags.suggestions().values() for name, value in s.set.items()}
COMPILER_FLAGS = [s for s in flags.suggestions().values() if s.claim]


def test_remedies_name_flags_only_through_the_list_that_holds_their_evidence():
    files = [f for f in (ROOT / "megascale/diagnose").rglob("*") if f.suffix in (".py", ".toml")]
    spelled = {
        flag for file in files for flag in re.findall(r"--(?:xla|megascale)_\w+", file.read_text())
    }
    assert {flag for flag in spelled if not flag.startswith("--xla_dump")} == set()


def test_each_flag_is_documented_with_its_value():
    page = (ROOT / "docs/remedies.md").read_text()
    assert [name for name, value in SUGGESTED.items() if f"--{name}={value}`" not in page] == []


def test_a_flag_that_was_not_tried_says_so():
    for suggestion in flags.suggestions().values():
        assert ("we have not tried it" in suggestion.sentence) == (suggestion.tried_on is None)


def test_a_compiler_flag_is_suggested_only_once_it_has_been_tried():
    said = " ".join(flags.advice(flags.suggestions()))
    assert [s.arguments in said for s in COMPILER_FLAGS] == [
        bool(s.tried_on) for s in COMPILER_FLAGS
    ]


def test_each_compiler_flag_exists_and_is_not_the_default():
    defaults = megascale.analyze_hlo(DUMP).to_dict()["flags"]
    for suggestion in COMPILER_FLAGS:
        assert suggestion.set.keys() <= defaults.keys()
        assert not suggestion.is_set_in(defaults)


def test_a_real_flagfile_shows_which_flag_was_set(shared):
    file = next(shared.glob("maxtext/llama3_405b_v6e256x2/*flagfile.xz"))
    found = dict(re.findall(r"--(\w+)=(.*)", lzma.decompress(file.read_bytes()).decode()))
    assert [key for key, s in flags.suggestions().items() if s.is_set_in(found)] == [
        "pipeline_all_gather"
    ]


@pytest.mark.parametrize(("value", "kept"), [("false", False), ("0", False), ("true", True)])
def test_a_flag_that_is_set_already_is_not_suggested(value, kept):
    remedy = " ".join(["Do this.", *flags.advice(["reduce_on_tpu", "chunk_size"])])
    left = flags.without_set(remedy, {"xla_tpu_use_megascale_host_reduction": value})
    assert ("host_reduction" in left) == kept
    assert left.startswith("Do this. Try") and "chunk_size" in left


def test_analyze_leaves_out_a_flag_that_the_given_dump_has_set(tmp_path):
    job = simulator.Job("v5e_scan_overlap", steps=3, link_efficiency=0.4, compute_scale=0.5)
    simulator.simulate(job).write(tmp_path / "profile")

    def remedies(hlo):
        found = megascale.analyze(tmp_path / "profile", hlo=hlo).findings
        return " ".join(finding.remedy for finding in found)

    [flag] = flags.suggestions()["reduce_on_tpu"].set
    assert flag in remedies(DUMP)
    file = next(shutil.copytree(DUMP, tmp_path / "dump").glob("*comp_env.txt"))
    file.write_text(file.read_text().replace(f"{flag}: true", f"{flag}: false"))
    assert flag not in remedies(tmp_path / "dump")


def rate_findings(folder, efficiency):
    job = simulator.Job("v6e_experts", steps=3, link_efficiency=efficiency, compute_scale=0.5)
    simulator.simulate(job).write(folder)
    result = megascale.analyze(folder, cache=False)
    kinds = ("low_link_use", "one_nic", "usual_link_rate")
    return result, {f.kind: f for f in result.findings if f.kind in kinds}


def test_a_usual_rate_is_called_usual_with_a_gain_that_others_reached(tmp_path):
    result, found = rate_findings(tmp_path, 0.4)
    assert list(found) == ["usual_link_rate"]
    assert "MTU" not in found["usual_link_rate"].remedy
    gain_ms = result.step.step_ms - result.whatif(bandwidth=0.64 / 0.4).predicted_step_ms
    assert found["usual_link_rate"].cost_ms == pytest.approx(gain_ms, rel=0.1)


def test_a_lower_rate_points_at_the_network(tmp_path):
    result, found = rate_findings(tmp_path, 0.2)
    assert sorted(found) == ["low_link_use", "one_nic"]
    gain_ms = result.step.step_ms - result.whatif(bandwidth=0.41 / 0.2).predicted_step_ms
    assert found["low_link_use"].cost_ms == pytest.approx(gain_ms, rel=0.1)


# Stands in for the compiler: it copies a dump, records the flags, and obeys one of them.
_COMPILE = """
import os, pathlib, shutil, sys
dump = pathlib.Path(shutil.copytree(sys.argv[1], sys.argv[2]))
given = os.environ["LIBTPU_INIT_ARGS"]
for file in dump.iterdir():
    text = file.read_text(errors="replace")
    if "comp_env" in file.name and given and "sunk" not in given:
        file.write_text(text + given[2:].replace("=", ": ") + "\\n")
    elif file.suffix == ".txt" and "use_megascale_host_reduction" in given:
        file.write_text(text.replace("ALL_REDUCE", "ALL_GATHER"))
"""


def test_the_trial_tells_flags_that_act_from_those_that_do_not(monkeypatch, capsys):
    command = [sys.executable, "-c", _COMPILE, str(DUMP), "{dump}"]
    monkeypatch.setattr(sys, "argv", ["try_flags", "--", *command])
    try_flags.main()
    said = capsys.readouterr().out
    assert "use_megascale_host_reduction=false: the claim holds" in said
    assert "done_with_host_reduction=true: not in the dump's flagfile" in said
    assert "ag_backward_pipelining=true: the claim does NOT hold" in said
