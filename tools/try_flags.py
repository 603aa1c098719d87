"""Compile a program with and without each compiler flag that we suggest, and check the claim.

    pip install "jax[tpu]"
    python -m tools.try_flags -- python examples/dump_without_a_tpu.py {dump}

The command must compile for TPUs and write XLA's dump to {dump}. It gets each flag in
LIBTPU_INIT_ARGS, and in place of {flags}. A flag can only act on a program that has the collectives
that it concerns, so try several programs. When a claim holds, put the libtpu version in that flag's
`tried_on` in megascale/diagnose/flags.toml.

This tool has been tested on stored dumps only. It has not yet been run against libtpu.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from importlib import metadata
from pathlib import Path

import megascale
from megascale.diagnose import flags


def no_all_reduce(plain, flagged):
    def has_one(dump):
        return any(row["transfer_type"] == "ALL_REDUCE" for row in dump["collectives"])

    return has_one(plain) and not has_one(flagged)


def less_exposed_time(plain, flagged):
    before, after = plain["step"]["exposed_ms"], flagged["step"]["exposed_ms"]
    return None not in (before, after) and after < 0.99 * before


CLAIMS = {"no_all_reduce": no_all_reduce, "less_exposed_time": less_exposed_time}


def compile_with(command, arguments):
    """The JSON result of the dump that the command writes with these flags."""
    with tempfile.TemporaryDirectory() as folder:
        dump = str(Path(folder, "dump"))
        filled = [word.replace("{dump}", dump).replace("{flags}", arguments) for word in command]
        settings = {"LIBTPU_INIT_ARGS": arguments, "TPU_SKIP_MDS_QUERY": "1"}
        subprocess.run(filled, env=os.environ | settings, check=True)
        return megascale.analyze_hlo(dump).to_dict()


def outcome(suggestion, plain, flagged):
    if suggestion.is_set_in(plain["flags"]):
        return "already the default, so don't suggest it"
    if not suggestion.is_set_in(flagged["flags"]):
        return "not in the dump's flagfile, so it did not reach the compiler"
    if CLAIMS[suggestion.claim](plain, flagged):
        return f"the claim holds: {suggestion.claim}"
    return f"the claim does NOT hold for this program: {suggestion.claim}"


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("command", nargs="+")
    command = parser.parse_args().command
    version = next((found.version for found in metadata.distributions(name="libtpu")), None)
    print(f"libtpu {version or 'is not installed beside this tool, so its version is unknown'}")
    try:
        plain = compile_with(command, "")
        for suggestion in flags.suggestions().values():
            if suggestion.claim:
                flagged = compile_with(command, suggestion.arguments)
                print(f"{suggestion.arguments}: {outcome(suggestion, plain, flagged)}")
    except (subprocess.CalledProcessError, OSError, megascale.InputError) as error:
        sys.exit(f"The command gave no dump: {error}")


if __name__ == "__main__":
    main()
