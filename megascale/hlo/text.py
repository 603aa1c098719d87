"""Parse HLO text: a dump, a pasted fragment, or one op as a profile names it."""

import math
import re
from collections.abc import Hashable
from functools import partial

from msgspec.structs import replace

from megascale._common.patterns import lazy_pattern
from megascale.hlo.attributes import integer, read_attributes, unquote
from megascale.hlo.frames import Frame, Frames
from megascale.hlo.model import PALLAS, Computation, Instruction, Module
from megascale.hlo.shapes import element, without_layout

_NAME = r"[\w.\-]+"
_HEAD = lazy_pattern(rf"\s*(ROOT\s+)?%?({_NAME})\s+=\s+(?=[a-z]\w*\[|\()")
_PARAMETER = lazy_pattern(rf"%({_NAME}) = ([a-z]\w*\[\S*) parameter\((\d{{1,9}})\)")
_AS_DUMPED = lazy_pattern(
    r"(?:ROOT )?%([\w.\-]++) = ([a-z]\w*+\[\S*+) ([a-z][a-z-]*+)"
    r"\((%[\w.\-]++(?:#\d{1,9})*+(?:, %[\w.\-]++(?:#\d{1,9})*+)*+)\)(?:, |$)"
)
OPCODE = lazy_pattern(r"\s([a-z][a-z0-9_-]*)\(")
OPERANDS_END = lazy_pattern(r"\)(?:,\s*(?=[a-z_-]+=)|,?\s*$)")
_OPERAND = lazy_pattern(rf"%({_NAME}(?:#[0-9]{{1,9}})*)")
_BARE_OPERAND = lazy_pattern(rf"({_NAME}(?:#[0-9]{{1,9}})*)\s*(?:,|$)")
_COMPUTATION = lazy_pattern(rf"\s*(ENTRY\s+)?%?({_NAME})\s*(?:\(.*)?\{{\s*$")
_CLOSE = lazy_pattern(r'\}(?:,\s*execution_thread="\w*")?')
_MODULE = lazy_pattern(rf"\s*HloModule\s+({_NAME})")
_DEVICE_COUNTS = lazy_pattern(r"\b(?:num_partitions|replica_count)=([1-9]\d{0,5})\b")
_FIELD = lazy_pattern(r"(\w+)=(\d+)")
_CALLED = lazy_pattern(rf"calls=%?({_NAME})")
_NUMBERING = lazy_pattern(r"\.(?:\d+|clone)")
_MOST_DEPTH = 3
_TABLES = ("FileNames", "FunctionNames", "FileLocations", "StackFrames")


def opcode_of(text: str) -> str:
    """Find an instruction's opcode, which is much faster than parsing all of it."""
    match = OPCODE.search(text, max(text.find(" = "), 0))
    return match[1] if match and " = " in text else ""


def parse_instruction(text: str, frames: Frames | None = None) -> Instruction | None:
    """None if the text is not an instruction."""
    if plain := _PARAMETER.fullmatch(text):  # a third of a module's lines, done quickly
        name, shape, number = plain.groups()
        return Instruction(name, "parameter", without_layout(shape), (), shape, number=int(number))
    if usual := _AS_DUMPED.match(text):  # and nearly all the others
        name, shape, kind, inside = usual.groups()
        operands = tuple(inside[1:].split(", %"))
        op = Instruction(name, kind, without_layout(shape), operands, shape, text=text)
        rest, _, config = text[usual.end() :].partition("backend_config=")
        return _with_details(op, rest, config, frames)
    head = _HEAD.match(text)
    opcode = head and OPCODE.search(text, head.end())
    if not head or not opcode:
        return None
    rest, _, config = text[opcode.end() :].partition("backend_config=")
    end = OPERANDS_END.search(rest)
    inside = rest[: end.start()] if end else rest
    shape = text[head.end() : opcode.start()]
    op = Instruction(head[2], opcode[1], without_layout(shape), laid_out=shape, text=text)
    if op.opcode in ("constant", "parameter"):
        op.number = integer(inside)
    elif "%" in inside:
        op.operands = tuple(_OPERAND.findall(inside))
    else:
        bare = re.sub(r"\w+\[[^\]]*\]|[()]", "", without_layout(inside))
        op.operands = tuple(_BARE_OPERAND.findall(bare))
    return _with_details(op, rest[end.end() :] if end else "", config, frames)


def _with_details(
    op: Instruction, attributes: str, config: str, frames: Frames | None
) -> Instruction:
    if config:
        op.read_backend_config(config)
    if attributes:
        read_attributes(op, attributes, frames)
    return op


def parse_module(text: str, name: str = "") -> Module | None:
    """Return None if the text holds no instruction. `name` is used if it has no HloModule line."""
    bodies: dict[str, list[str]] = {}
    tables: dict[str, list[str]] = {table: [] for table in _TABLES}
    current = table = entry = header = stripped = ""
    wrapping = False  # whether a line that is nothing else may continue the op above it
    for line in text.replace("\xa0", " ").splitlines():  # Web pages have other spaces.
        previous, stripped = stripped, line.strip()
        # The first test is a quick one, for lines as the compiler writes them.
        if (line.startswith("  %") and " = " in line and line[-1] != "{") or _HEAD.match(line):
            bodies.setdefault(current, []).append(stripped)
            table, wrapping = "", True
        elif match := _MODULE.match(line):
            if header:  # A second module's op names would clash with the first's.
                break
            name, header = match[1], line
        elif stripped in tables:
            table = stripped
        elif match := _COMPUTATION.match(line):
            current, table, wrapping = match[2], "", False
            entry = current if match[1] else entry
        elif _CLOSE.fullmatch(stripped) and not previous.startswith('"'):
            # After a quoted line, a brace belongs to a kernel's metadata, which has line breaks.
            current, wrapping = "", False
        elif table and stripped:
            tables[table].append(stripped)
        elif wrapping and stripped and not stripped.startswith(("//", "`", "...")):
            bodies[current][-1] += " " + stripped
        else:
            wrapping = False
    if not bodies:
        return None
    frames = _frames(tables)
    module = Module(
        name=name,
        computations={
            key: Computation(
                key, partial(_parse_body, lines, frames), partial(_outline, key, bodies)
            )
            for key, lines in bodies.items()
        },
        entry=entry if entry in bodies else list(bodies)[-1],
        is_scheduled="is_scheduled=true" in header or not header,
        is_fragment=not header or entry not in bodies or bool(current),
        frames=frames,
        devices=_devices(header),
    )
    # The compiler defines every name that it uses. A module that was written by hand may not.
    if "entry_computation_layout" in header and _lacks_lines(module):
        module = replace(module, is_fragment=True)
    return module


def _devices(header: str) -> int | None:
    if counts := _DEVICE_COUNTS.findall(header):
        return math.prod(map(int, counts))
    return 1 if "entry_computation_layout" in header else None  # The compiler leaves out a 1.


def _outline(name: str, bodies: dict[str, list[str]], depth: int = 0) -> Hashable:
    """A computation's text, with that of the fusions in it, but no metadata or ops' numbers."""
    text = "\n".join([line.partition(", metadata=")[0] for line in bodies.get(name, ())])
    if PALLAS in text or depth > _MOST_DEPTH:  # A kernel's name and metadata tell its work.
        return name
    inner = [_outline(called, bodies, depth + 1) for called in _CALLED.findall(text)]
    return _NUMBERING.sub("", text), *inner


def _lacks_lines(module: Module) -> bool:
    """Whether a scheduled op refers to an op or a computation that is not there."""
    return not all(
        all(map(place.instructions.__contains__, op.operands))
        and all(map(module.computations.__contains__, op.calls))
        for place, op in module.scheduled()
    )


def _parse_body(lines: list[str], frames: Frames) -> tuple[list[Instruction], str]:
    ops: dict[str, Instruction] = {}
    root = ""
    for line in lines:
        if op := parse_instruction(line, frames):
            for operand in op.operands:
                if "#" in operand:
                    _spell_out(operand, ops)
            ops[op.name] = op
            if line.startswith("ROOT "):
                root = op.name
    return list(ops.values()), root or next(reversed(ops), "")


def _spell_out(operand: str, ops: dict[str, Instruction]) -> None:
    """New dumps write `%tuple#1` in place of a get-tuple-element op."""
    whole, *indices = operand.split("#")
    for index in indices:
        name = f"{whole}#{index}"
        if name not in ops:
            shape = element(ops[whole].laid_out, int(index)) if whole in ops else ""
            ops[name] = Instruction(
                name, "get-tuple-element", without_layout(shape), (whole,), shape, number=int(index)
            )
        whole = name


def _frames(tables: dict[str, list[str]]) -> Frames:
    files, functions, locations, frames = (
        dict(line.partition(" ")[::2] for line in tables[table]) for table in _TABLES
    )
    return Frames(partial(_frame, files, functions, locations, frames))


def _frame(
    files: dict[str, str],
    functions: dict[str, str],
    locations: dict[str, str],
    frames: dict[str, str],
    frame_id: int,
) -> Frame | None:
    frame = dict(_FIELD.findall(frames.get(str(frame_id), "")))
    location = dict(_FIELD.findall(locations.get(frame.get("file_location_id", ""), "")))
    if not (file := files.get(location.get("file_name_id", ""))):
        return None
    function = unquote(functions.get(location.get("function_name_id", ""), ""))
    parent = integer(frame.get("parent_frame_id", "")) or 0
    return Frame(f"{unquote(file)}:{location.get('line', '?')}", function, parent)
