"""Parse the attributes that follow an instruction's operands in HLO text."""

import re
from functools import lru_cache

from megascale._common.patterns import lazy_pattern
from megascale.hlo.frames import Frames
from megascale.hlo.model import MATMUL_OPCODES, Instruction

_QUOTED = r'"(?:[^"\\]++|\\.)*+"'


def _bracketed(depth: int) -> str:
    """A pattern for text in brackets of any kind. The last may be missing, if the line was cut."""
    inner = f"|{_bracketed(depth - 1)}" if depth else ""
    return rf'[{{\[(](?:[^{{}}\[\]()"]++|{_QUOTED}{inner})*+[}}\])]?'


# A comma ends a value only outside brackets and quotes.
_PAIR = lazy_pattern(rf'[\s,]*([\w.\-]+)=((?:[^,{{\[("]++|{_QUOTED}|{_bracketed(6)})*+)')
_METADATA = lazy_pattern(rf"(\w+)=({_QUOTED}|\d+)")
_NAME = lazy_pattern(r"[\w.\-]+")
_INTEGER = lazy_pattern(r"-?[0-9]{1,18}")
# In the order of `Instruction.calls`.
_CALL_KEYS = (
    *("body", "condition", "calls", "to_apply", "called_computations"),
    *("branch_computations", "true_computation", "false_computation"),
)
_DETAILED_OPCODES = (*MATMUL_OPCODES, "sort")


def read_attributes(op: Instruction, text: str, frames: Frames | None) -> None:
    """Fill in the op from text such as `kind=kLoop, calls=%f, metadata={op_name="x"}`."""
    pairs = _pairs(text)
    for key, value in pairs.items():
        if key == "metadata":
            op.scope, op.source, op.frame = _metadata(value)
            op.source = (frames.source(op.frame) if frames else "") or op.source
        elif key in _CALL_KEYS:
            op.calls = tuple(_NAME.findall(" ".join(pairs.get(each, "") for each in _CALL_KEYS)))
        elif key == "index":
            op.number = integer(value)
        elif key == "frontend_attributes":
            inner = _pairs(value[1:].removesuffix("}"))
            op.attributes = {name: unquote(each) for name, each in inner.items()}
        elif key == "channel_id":
            op.channel_id = integer(value)
        elif key == "is_host_transfer":
            op.is_host_transfer = value == "true"
        elif key == "sharding":
            op.sharding = value
        elif key == "direction":
            op.direction = value
        elif key == "custom_call_target":
            op.custom_call_target = unquote(value)
        elif key == "async_execution_thread":
            op.execution_thread = unquote(value)
        elif key in ("replica_groups", "source_target_pairs"):
            op.groups = value
        elif key == "device_ids":  # a mesh's device order, which only looks like an attribute
            op.groups += f", device_ids={value}"
        elif op.opcode in _DETAILED_OPCODES:
            op.details[key] = value


@lru_cache(maxsize=4096)
def _pairs(text: str) -> dict[str, str]:
    """Split `a=1, b={x,y}, c="p,q"` by key. The result is shared, so don't change it."""
    pairs, position = {}, 0
    while pair := _PAIR.match(text, position):
        pairs[pair[1]], position = pair[2].strip(), pair.end()
    return pairs


@lru_cache(maxsize=4096)
def _metadata(text: str) -> tuple[str, str, int]:
    """The op's JAX scope, its "file:line" if that is spelled out, and its stack frame."""
    fields = {key: unquote(value) for key, value in _METADATA.findall(text)}
    source = fields.get("source_file", "")
    if source:
        source += f":{fields.get('source_line', '?')}"
    return fields.get("op_name", ""), source, integer(fields.get("stack_frame_id", "")) or 0


def integer(text: str) -> int | None:
    return int(text) if _INTEGER.fullmatch(text) else None


def unquote(text: str) -> str:
    """XLA escapes a string as C does, and writes other scripts as octal bytes."""
    if not text.startswith('"'):
        return text
    text = text[1:].removesuffix('"')
    if "\\" not in text:
        return text

    def replace(match: re.Match[bytes]) -> bytes:
        if match[1]:
            return bytes([int(match[1], 8)])
        return {b"n": b"\n", b"t": b"\t"}.get(match[2], match[2])

    raw = re.sub(rb"\\(?:([0-3][0-7]{2})|(.))", replace, text.encode(errors="replace"))
    return raw.decode(errors="replace")
