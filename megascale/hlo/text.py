"""Parse HLO text: a dump, a pasted fragment, or one op as a profile names it."""

import dataclasses
import re
from functools import partial

from megascale.hlo.model import Computation, Instruction, Module
from megascale.hlo.shapes import element, without_layout

_NAME = r"[\w.\-]+"
_HEAD = re.compile(rf"\s*(ROOT\s+)?%?({_NAME})\s+=\s+(?=[a-z]\w*\[|\()")
_OPCODE = re.compile(r"\s([a-z][a-z0-9_-]*)\(")
_OPERANDS_END = re.compile(r"\)(?:,\s*(?=[a-z_-]+=)|\s*$)")
_OPERAND = re.compile(rf"%({_NAME}(?:#[0-9]{{1,9}})*)")
_BARE_OPERAND = re.compile(rf"({_NAME}(?:#[0-9]{{1,9}})*)\s*(?:,|$)")
_QUOTED = r'"((?:[^"\\]|\\.)*+)"'
_KEY = re.compile(r"[\s,]*([\w.\-]+)=")
_TOKEN = re.compile(_QUOTED + r"|[{}\[\](),]")
_SCALAR = re.compile(r'[^{\[(",]*+(?=,|$)')
_METADATA = re.compile(rf"(\w+)=(?:{_QUOTED}|(\d+))")
_COMPUTATION = re.compile(rf"\s*(ENTRY\s+)?%?({_NAME})\s*(?:\(.*)?\{{\s*$")
_CLOSE = re.compile(r'\}(?:,\s*execution_thread="\w*")?')
_MODULE = re.compile(rf"\s*HloModule\s+({_NAME})")
_TABLES = ("FileNames", "FunctionNames", "FileLocations", "StackFrames")
_CALL_KEYS = (
    *("body", "condition", "calls", "to_apply", "called_computations"),
    *("branch_computations", "true_computation", "false_computation"),
)
_DETAILED_OPCODES = ("convolution", "dot", "sort")
_DETAIL_KEYS = (
    *("window", "dim_labels", "feature_group_count", "batch_group_count", "operand_precision"),
    *("lhs_batch_dims", "lhs_contracting_dims", "dimensions"),
)


def opcode_of(text: str) -> str:
    """The opcode alone, much faster than parsing the op."""
    match = _OPCODE.search(text, max(text.find(" = "), 0))
    return match[1] if match and " = " in text else ""


def parse_instruction(text: str, sources: dict[int, str] | None = None) -> Instruction | None:
    head = _HEAD.match(text)
    opcode = head and _OPCODE.search(text, head.end())
    if not head or not opcode:
        return None
    end = _OPERANDS_END.search(text, opcode.end())
    inside = text[opcode.end() : end.start() if end else len(text)]
    shape = text[head.end() : opcode.start()]
    op = Instruction(head[2], opcode[1], without_layout(shape), laid_out=shape)
    if op.opcode in ("constant", "parameter"):
        op.number = _integer(inside)
    elif "%" in inside:
        op.operands = tuple(_OPERAND.findall(inside))
    else:
        bare = re.sub(r"\w+\[[^\]]*\]|[()]", "", without_layout(inside))
        op.operands = tuple(_BARE_OPERAND.findall(bare))
    tail, _, config = text[end.end() if end else len(text) :].partition("backend_config=")
    op.read_backend_config(config)
    _read_attributes(op, _pairs(tail), sources or {})
    return op


def _read_attributes(op: Instruction, pairs: dict[str, str], sources: dict[int, str]) -> None:
    if not pairs:
        return
    op.calls = tuple(name for key in _CALL_KEYS for name in re.findall(_NAME, pairs.get(key, "")))
    op.channel_id = _integer(pairs.get("channel_id", ""))
    op.is_host_transfer = pairs.get("is_host_transfer") == "true"
    op.sharding = pairs.get("sharding", "")
    op.direction = pairs.get("direction", "")
    op.custom_call_target = _unquote(pairs.get("custom_call_target", ""))
    op.execution_thread = _unquote(pairs.get("async_execution_thread", ""))
    if op.opcode in _DETAILED_OPCODES:
        op.details = {key: pairs[key] for key in _DETAIL_KEYS if key in pairs}
    if "index" in pairs:
        op.number = _integer(pairs["index"])
    op.groups = pairs.get("replica_groups") or pairs.get("source_target_pairs", "")
    if "device_ids" in pairs:  # a mesh's device order, whose comma made it look like an attribute
        op.groups += f", device_ids={pairs['device_ids']}"
    if "frontend_attributes" in pairs:
        inner = _pairs(pairs["frontend_attributes"][1:].removesuffix("}"))
        op.attributes = {key: _unquote(value) for key, value in inner.items()}
    if "metadata" in pairs:
        meta = {key: quoted or n for key, quoted, n in _METADATA.findall(pairs["metadata"])}
        op.scope = _unescape(meta.get("op_name", ""))
        if meta.get("source_file"):
            op.source = f"{_unescape(meta['source_file'])}:{meta.get('source_line', '?')}"
        else:
            op.source = sources.get(_integer(meta.get("stack_frame_id", "")) or 0, "")


def _pairs(text: str) -> dict[str, str]:
    """`a=1, b={x,y}, c="p,q"` by key. Commas inside brackets or quotes don't separate."""
    pairs, position = {}, 0
    while key := _KEY.match(text, position):
        if scalar := _SCALAR.match(text, key.end()):
            position = scalar.end()
        else:
            depth, position = 0, len(text)
            for token in _TOKEN.finditer(text, key.end()):
                mark = token[0]
                if mark == "," and depth <= 0:
                    position = token.start()
                    break
                depth += (mark in "{[(") - (mark in "}])")
        pairs[key[1]] = text[key.end() : position].strip()
    return pairs


def _integer(text: str) -> int | None:
    return int(text) if re.fullmatch(r"-?[0-9]{1,18}", text) else None


def _unescape(text: str) -> str:
    """XLA escapes as C does, with other scripts as octal bytes."""
    if "\\" not in text:
        return text

    def replace(match: re.Match[bytes]) -> bytes:
        if match[1]:
            return bytes([int(match[1], 8)])
        return {b"n": b"\n", b"t": b"\t"}.get(match[2], match[2])

    raw = re.sub(rb"\\(?:([0-3][0-7]{2})|(.))", replace, text.encode(errors="replace"))
    return raw.decode(errors="replace")


def _unquote(text: str) -> str:
    return _unescape(text[1:].removesuffix('"')) if text.startswith('"') else text


def parse_module(text: str, name: str = "") -> Module | None:
    """None when the text holds no instruction. `name` names a fragment that has no header."""
    bodies: dict[str, list[str]] = {}
    tables: dict[str, list[str]] = {table: [] for table in _TABLES}
    current = table = entry = header = stripped = ""
    wrapping = False  # whether an odd line may be the rest of the op above it
    for line in text.replace("\xa0", " ").splitlines():  # a web page's spaces
        previous, stripped = stripped, line.strip()
        if _HEAD.match(line):
            bodies.setdefault(current, []).append(stripped)
            table, wrapping = "", True
        elif match := _MODULE.match(line):
            if header:  # one module a file: a second would mix its op names with the first's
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
    sources = _sources(tables)
    module = Module(
        name=name,
        computations={
            key: Computation(key, partial(_parse_body, lines, sources))
            for key, lines in bodies.items()
        },
        entry=entry if entry in bodies else list(bodies)[-1],
        is_scheduled="is_scheduled=true" in header or not header,
        is_fragment=not header or entry not in bodies or bool(current),
    )
    # The compiler defines every name that it uses. A module that was written by hand may not.
    if "entry_computation_layout" in header and _lacks_lines(module):
        module = dataclasses.replace(module, is_fragment=True)
    return module


def _lacks_lines(module: Module) -> bool:
    """Whether a scheduled op refers to an op or a computation that is not there."""
    return not all(
        all(map(place.instructions.__contains__, op.operands))
        and all(map(module.computations.__contains__, op.calls))
        for place, op in module.scheduled()
    )


def _parse_body(lines: list[str], sources: dict[int, str]) -> tuple[list[Instruction], str]:
    ops: dict[str, Instruction] = {}
    root = ""
    for line in lines:
        if op := parse_instruction(line, sources):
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


def _sources(tables: dict[str, list[str]]) -> dict[int, str]:
    """Each stack frame's own line. Parents go unused: new dumps print them one too high."""
    files, locations, frames = (
        dict(line.partition(" ")[::2] for line in tables[table])
        for table in ("FileNames", "FileLocations", "StackFrames")
    )
    sources = {}
    for frame_id, frame in frames.items():
        location_id = dict(re.findall(r"(\w+)=(\d+)", frame)).get("file_location_id", "")
        location = dict(re.findall(r"(\w+)=(\d+)", locations.get(location_id, "")))
        file, number = files.get(location.get("file_name_id", "")), _integer(frame_id)
        if file and number:
            sources[number] = f"{_unquote(file)}:{location.get('line', '?')}"
    return sources
