"""Each remedy must run: every name of JAX's in our advice exists in JAX."""

import ast
import importlib.util
import os
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from megascale.diagnose.findings.finding import finding
from megascale.model.tables import PUBLIC
from tests.traces import ROOT

DOTTED = re.compile(r"(?<![\w./-])(?:(?:jax|jnp|lax|mesh_utils)(?:\.[A-Za-z_]\w*)+|JAX_[A-Z_]+)")
BARE = re.compile(r"(?<![\w./*-])[a-z]+(?:_[a-z]+)+(?![\w/-])")
# MaxText's settings, Linux's, and the variables of an example.
NOT_JAX = re.compile(
    r"(?:dcn|ici|tcp|rto)_\w+|\w+_dtype|gradient_accumulation_steps|logical_axis_rules"
    r"|num_vocab_tiling|per_device_batch_size|pipeline_fsdp_ag_once|remat_policy|scan_layers"
    r"|shard_mode"
)
OFFLINE = {"JAX_PLATFORMS": "cpu", "TPU_SKIP_MDS_QUERY": "1"}
PYTHON = os.environ.get("MEGASCALE_JAX_PYTHON") or (
    importlib.util.find_spec("jax") and sys.executable
)


def remedies(table):
    for key, value in table.items():
        for each in value if isinstance(value, list) else [value]:
            if isinstance(each, dict):
                yield from remedies(each)
            elif key in ("remedy", "check"):
                yield key, each


def advice(package):
    files = (ROOT / package).rglob("*.toml")
    return [each for file in files for each in remedies(tomllib.loads(file.read_text()))]


def messages():
    """Every sentence in megascale's own code."""
    for file in (ROOT / "megascale").rglob("*.py"):
        if "jax" in (source := file.read_text()).lower():
            for node in ast.walk(ast.parse(source)):
                if isinstance(node, ast.Constant) and " " in str(node.value):
                    yield str(node.value)


@pytest.mark.skipif(not PYTHON, reason="JAX is not installed")
def test_every_jax_name_in_a_remedy_exists():
    ours = advice("megascale")
    texts = [*(text for _, text in ours + advice("haltdecode")), *messages()]
    names = {name for text in texts for name in DOTTED.findall(text)}
    words = {word for key, text in ours if key == "remedy" for word in BARE.findall(text)}
    columns = {name for schema in PUBLIC.values() for name in schema.names}
    names |= {word for word in words - columns if not NOT_JAX.fullmatch(word)}
    assert {"jax.checkpoint", "save_only_these_names", "JAX_PLATFORMS"} <= names
    made_up = {"jax.make_it_fast", "jax.experimental.nonesuch.f", "save_everything_twice"}
    done = subprocess.run(
        [PYTHON, Path(__file__).with_name("jax_names.py")],
        input=" ".join(names | made_up),
        env=os.environ | OFFLINE,
        capture_output=True,
        text=True,
        check=True,
    )
    assert set(done.stdout.split()) == made_up


def test_no_remedy_offers_make_mesh_which_refuses_several_slices():
    assert not [text for _, text in advice("megascale") if "make_mesh" in text]


def test_every_remedy_is_found_with_its_source_in_its_own_file():
    for file in (ROOT / "megascale/diagnose/remedies").glob("*.toml"):
        book = tomllib.loads(file.read_text())
        for kind, entry in book["remedies"].items():
            variants = [name for name, value in entry.items() if isinstance(value, dict)]
            for variant in [*variants, *([None] if "remedy" in entry else [])]:
                assert finding(kind, None, "", variant=variant).source in book["sources"].values()
