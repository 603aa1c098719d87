"""Read an XLA dump folder, or one HLO file of any name."""

import os
import re
from dataclasses import dataclass, field
from pathlib import Path

from megascale._common.errors import InputError
from megascale._common.streams import decompressed, foreign
from megascale._common.text import decode
from megascale.hlo import proto, text
from megascale.hlo.model import Module

# Best first. Only after_codegen has the compiler's cycle estimates for most ops.
_STAGES = ("after_codegen", "after_optimizations", "before_optimizations")
_STAGE_FILE = re.compile(
    rf"(.+?)\.(?:\w+_)?({'|'.join(_STAGES)})(\.txt|\.hlo\.pb|\.hlo)(?:\.gz|\.xz|\.zst)?"
)
_LOOSE_FILE = re.compile(r".+\.(?:hlo_proto\.pb|hlo\.pb|hlo|hlo\.txt)(?:\.gz|\.xz|\.zst)?")
_HOW_TO_DUMP = "Compile with XLA_FLAGS=--xla_dump_to=DIR, and give DIR."


@dataclass(frozen=True)
class CompileTarget:
    """What a dump's target_arguments.txt says it was compiled for."""

    version: str
    chip_config: str
    chips_per_host: int | None


@dataclass
class Dump:
    modules: list[Module]
    flags: dict[str, str] = field(default_factory=dict)  # empty when the dump has no flag file
    target: CompileTarget | None = None
    skipped: list[InputError] = field(default_factory=list)


def load_dump(path: str | os.PathLike[str]) -> Dump:
    """Each module of the dump at its latest stage."""
    root = Path(path)
    if not root.exists():
        raise InputError(root, "no such file or folder", "Check the path.")
    dump = Dump([])
    for files in _candidates(root) if root.is_dir() else [[root]]:
        for file in files:
            try:
                dump.modules.append(read_module(file))
            except InputError as error:
                dump.skipped.append(error)
            else:
                _read_sidecars(file, dump)
                break
    if not dump.modules:
        raise next(iter(dump.skipped), InputError(root, "no HLO file is here", _HOW_TO_DUMP))
    return dump


def holds_hlo(folder: Path) -> bool:
    return bool(_candidates(folder))


def _candidates(folder: Path) -> list[list[Path]]:
    """For each module, its files from best to worst."""
    ranked: dict[Path, list[tuple[int, bool, Path]]] = {}
    for file in sorted(folder.rglob("*")):
        if file.name.startswith("._") or not file.is_file():
            continue
        if match := _STAGE_FILE.fullmatch(file.name):
            rank = (_STAGES.index(match[2]), match[3] == ".hlo.pb", file)
            ranked.setdefault(file.parent / match[1], []).append(rank)
        elif _LOOSE_FILE.fullmatch(file.name) and not file.name.startswith("module_"):
            ranked[file] = [(0, False, file)]
    return [[file for *_, file in sorted(files)] for files in ranked.values()]


def read_module(file: Path) -> Module:
    try:
        with file.open("rb") as raw:
            data = decompressed(raw, str(file)).read()
    except OSError as error:
        raise InputError(file, f"can't be read ({error.strerror})", "Check its rights.") from error
    if named := foreign(data[:4096], str(file)):
        raise named
    module = proto.parse_module(data)
    if not module and b"\x12" not in data[:256]:  # a damaged proto may hold what looks like text
        module = text.parse_module(decode(data), file.name)
    if module and next(module.scheduled(), None):
        module.file = str(file)
        if match := re.search(r"\((\d+)\)\.hlo_proto", file.name):
            module.program_id = int(match[1])
        return module
    if re.search(rb"stablehlo\.|func\.func", data[:65536]):
        raise InputError(file, "this is StableHLO, from before the TPU compiler ran", _HOW_TO_DUMP)
    cause = "this is not HLO text or an HLO proto, or it is cut off" if data else "it is empty"
    raise InputError(file, cause, _HOW_TO_DUMP, "not_hlo")


def _read_sidecars(file: Path, dump: Dump) -> None:
    match = _STAGE_FILE.fullmatch(file.name)
    if not match:
        return

    def read(suffix: str) -> str:
        sidecar = file.with_name(f"{match[1]}.{suffix}")
        return decode(sidecar.read_bytes()) if sidecar.is_file() else ""

    for suffix in ("flagfile", "tpu_comp_env.txt", "debug_options"):
        for name, value in re.findall(r"^(?:--)?(\w+)(?:=|: )(.*?)\r?$", read(suffix), re.M):
            if not name.startswith("xla_dump_"):  # where the dump went is no part of the program
                dump.flags[name] = value.strip('"')
    arguments = read("target_arguments.txt")
    if version := re.search(r"version: TPU_VERSION_(\w+)", arguments):
        config = re.search(r'chip_config_name: "(\w*)"', arguments)
        bounds = re.search(r"chips_per_host_bounds \{\s*x: (\d)\s*y: (\d)\s*z: (\d)", arguments)
        dump.target = CompileTarget(
            version[1] + (" lite" if 'variant: "lite"' in arguments else ""),
            config[1] if config else "",
            int(bounds[1]) * int(bounds[2]) * int(bounds[3]) if bounds else None,
        )
