"""Find the HLO module behind a program in a trace: embedded, in a file beside it, or in a dump."""

import re
import threading
import zlib
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, lru_cache

from megascale.hlo.dcn import Rendezvous, dcn_collectives
from megascale.hlo.ici import IciMatch, ici_collective
from megascale.hlo.model import Computation, Instruction, Module
from megascale.hlo.origin import Origin, collective_origin, origin
from megascale.model.collective import Program
from megascale.read.trace import HLO_STAT, METADATA_PLANE, Trace

RUN_NAME = re.compile(r"(.*)\((-?[0-9]{1,20})\)", re.DOTALL)
_RENDEZVOUS = "_xla_host_transfer_rendezvous"
_PARSING = threading.Lock()  # so that hosts read side by side parse a module once


class ModuleFacts:
    """What we look up in a module. It is cached, since every core of every host asks the same."""

    def __init__(self, module: Module):
        self.module = module
        self._origins: dict[str, Origin] = {}
        self._op_origins: dict[str, Origin] = {}
        self._ici: dict[str, IciMatch | None] = {}

    @cached_property
    def ops(self) -> dict[str, tuple[Computation, Instruction]]:
        return {op.name: (place, op) for place, op in self.module.scheduled()}

    @cached_property
    def collectives(self) -> list[Rendezvous]:
        return dcn_collectives(op for _, op in self.ops.values())

    def origin(self, collective: Rendezvous) -> Origin:
        if collective.name not in self._origins:
            self._origins[collective.name] = collective_origin(self.module, collective)
        return self._origins[collective.name]

    def op_origin(self, name: str) -> Origin:
        if name not in self._op_origins:
            self._op_origins[name] = origin(self.module, *self.ops[name])
        return self._op_origins[name]

    def ici(self, name: str) -> IciMatch | None:
        if name not in self._ici:
            place, op = self.ops[name]
            start = place.instructions.get(op.operands[0]) if op.operands else None
            self._ici[name] = ici_collective(op, self.module, start)
        return self._ici[name]

    def explains(self, ran: Sequence[Instruction]) -> bool:
        """Whether these ops, as the profile shows them, agree with this module's."""
        known = [(op, self.ops[op.name][1]) for op in ran if op.name in self.ops]
        if not known or any(op.is_transfer and op.name not in self.ops for op in ran):
            return False
        return all(
            op.opcode in ("", own.opcode)
            and op.shape in ("", own.shape)
            and op.attributes.get(_RENDEZVOUS) in (None, own.attributes.get(_RENDEZVOUS))
            for op, own in known
            if op.is_transfer or not op.opcode.endswith(("-start", "-done"))
        )


class _Proto:
    """Bytes that hash by their checksum, which is quicker than Python's hash for large ones."""

    def __init__(self, data: bytes):
        self.data, self._key = data, (len(data), zlib.crc32(data))

    def __hash__(self) -> int:
        return hash(self._key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Proto) and self._key == other._key


@lru_cache(maxsize=8)
def _parse(data: _Proto) -> ModuleFacts | None:
    from megascale.hlo.proto import parse_module  # a JSON trace has no module

    module = parse_module(data.data)
    data.data = b""
    return ModuleFacts(module) if module else None


class Modules:
    """The modules of one host's programs, opened only when one is asked for."""

    def __init__(
        self,
        trace: Trace,
        files: Mapping[int, Callable[[], bytes]],
        dump: Sequence[ModuleFacts],
    ):
        self._sources = dict(files)
        self._dump = dump
        self._found: dict[int | None, ModuleFacts | None] = {}
        self.opened: dict[tuple[str, int | None], ModuleFacts] = {}  # by name and program id
        self.names: dict[int, str] = {}
        self.unexplained: set[str] = set()  # modules with DCN ops that the dump doesn't hold
        if plane := trace.planes.get(METADATA_PLANE):
            protos = plane.metadata[HLO_STAT].text
            for row, name in enumerate(plane.metadata["name"].strings()):
                if (match := RUN_NAME.fullmatch(name)) and protos[row].as_buffer().size:
                    program_id = int(match[2]) % 2**64
                    self.names[program_id] = match[1]
                    self._sources[program_id] = protos[row].as_py

    @property
    def has_any(self) -> bool:
        return bool(self._sources or self._dump)

    def held(self, programs: Sequence[Program]) -> tuple[ModuleFacts | None, ...] | None:
        """The module of each distinct program, as a key for caches.

        None if a dump was given, since which of its modules is used then depends on the ops that
        ran.
        """
        if self._dump:
            return None
        return tuple(
            self.find(int(p.program_id) if p.program_id else None, p.module, [])
            for p in sorted(set(programs), key=repr)
        )

    def find(self, program_id: int | None, name: str, ran: list[Instruction]) -> ModuleFacts | None:
        """A program's module: the capture's own, or else one in the dump that fits `ran`."""
        with _PARSING:
            if program_id not in self._found:
                source = None if program_id is None else self._sources.get(program_id)
                self._found[program_id] = _parse(_Proto(source())) if source else None
            likely = (f for f in self._dump if f.module.name == name or f.module.is_fragment)
            found = self._found[program_id] or next((f for f in likely if f.explains(ran)), None)
            if found:
                self.opened[name, program_id] = found
            elif self._dump and any(op.is_transfer for op in ran):
                self.unexplained.add(name)
            return found
