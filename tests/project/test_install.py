"""It runs outside the checkout, from a wheel and from Git, with or without a C compiler."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

import megascale

ROOT = Path(__file__).parents[2]
PACKAGES = ("megascale", "haltdecode")


def run(*command, **options):
    return subprocess.run(command, check=True, capture_output=True, text=True, **options).stdout


@pytest.mark.parametrize(("source", "scanner"), [("wheel", "C"), ("git", "protobuf")])
def test_an_install(tmp_path, source, scanner):
    tree, site = tmp_path / "tree", tmp_path / "site"
    for name in PACKAGES:
        shutil.copytree(
            ROOT / name, tree / name, ignore=shutil.ignore_patterns("*.so", "__pycache__")
        )
    for name in ("pyproject.toml", "setup.py", "MANIFEST.in", "README.md"):
        shutil.copy(ROOT / name, tree)
    if source == "wheel":  # by way of a source distribution, which must be whole too
        # Every other test runs the scanner's AVX2 loop, so this one runs that of other CPUs.
        portable = os.environ | {"CPPFLAGS": "-DMEGASCALE_NO_AVX2"}
        run(sys.executable, "-m", "build", "--no-isolation", cwd=tree, env=portable)
        [requirement] = tree.glob("dist/*.whl")
    else:
        author = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
        for arguments in (["init"], ["add", "."], [*author, "commit", "-m", "test"]):
            run("git", *arguments, cwd=tree)
        requirement = f"git+{tree.as_uri()}"
    compiler = {} if scanner == "C" else {"CC": "false"}
    offline = ["--no-index", "--no-deps", "--no-build-isolation", "--no-cache-dir"]
    run(
        sys.executable,
        "-m",
        "pip",
        "install",
        *offline,
        "--target",
        site,
        requirement,
        env=os.environ | compiler,
    )
    data = {
        f.relative_to(ROOT)
        for p in PACKAGES
        for f in (ROOT / p).rglob("*.*")
        if f.suffix not in (".pyc", ".so", ".c", ".h")
    }
    assert [file for file in data if not (site / file).exists()] == []

    def installed(name, *arguments):
        # -S leaves out the path file that points at the checkout.
        env = os.environ | {
            "PYTHONPATH": os.pathsep.join([str(site), sysconfig.get_path("purelib")])
        }
        return run(sys.executable, "-S", site / "bin" / name, *arguments, cwd=site / "bin", env=env)

    profile = ROOT / "sample_profiles/healthy"
    assert f"({scanner} scanner)" in installed("megascale", "--version")
    result = installed("megascale", "analyze", profile, "--format", "json", "--no-cache")
    assert json.loads(result) == megascale.analyze(profile).to_dict()
    assert "Wrote" in installed("megascale", "report", profile, "-o", tmp_path / "report.html")
    assert "bounds" in installed("haltdecode", "explain", "3B")
