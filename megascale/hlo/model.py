"""An HLO module, its computations and their instructions, whether read from text or a proto."""

import zlib
from collections.abc import Callable, Hashable, Iterator
from functools import cached_property
from typing import NamedTuple

from msgspec import Struct, field

from megascale._common.patterns import lazy_pattern
from megascale.hlo.frames import NO_FRAMES, Frames
from megascale.model.groups import parse_groups

TRANSFER_OPCODES = ("send", "recv", "send-done", "recv-done")
PALLAS = "tpu_custom_call"  # the target of a custom call that runs a Pallas kernel
MATMUL_OPCODES = ("convolution", "dot", "scaled-dot")
_CYCLES = lazy_pattern(r'estimated_cycles\\?":\s*\\?"?(\d{1,18})(?!\d)')
_TRIPS = lazy_pattern(r'known_trip_count\\?":\s*\{\\?"n\\?":\s*\\?"?(\d{1,18})')
_KERNEL_COST = lazy_pattern(r'cost_estimate\\?":\s*\{([^{}]*)')
_COST_FIELD = lazy_pattern(r'(\w+)\\?":\s*\\?"?(\d{1,20})')


class KernelCost(NamedTuple):
    """The `cost_estimate` that a Pallas kernel's author gave it."""

    flops: int
    transcendentals: int
    bytes_accessed: int


class Instruction(Struct, gc=False):
    name: str
    opcode: str
    shape: str  # without layout: "(bf16[8,128], token[])"
    operands: tuple[str, ...] = ()
    laid_out: str = ""  # the shape with its layouts and memory spaces, for hlo/buffers.py
    calls: tuple[str, ...] = ()  # a while's are (body, condition)
    channel_id: int | None = None
    is_host_transfer: bool = False
    attributes: dict[str, str] = field(default_factory=dict)  # frontend attributes
    scope: str = ""  # JAX's name for the op
    source: str = ""  # "file:line"
    frame: int = 0  # its place in the module's `frames`
    text: str = ""  # its line, if it was read from text
    sharding: str = ""  # from text only
    groups: str = ""  # replica groups or source-target pairs, as HLO text spells them
    custom_call_target: str = ""
    execution_thread: str = ""
    direction: str = ""  # of a compare
    number: int | None = None  # a tuple index, a parameter's number or an integer constant
    cycles: int | None = None  # the compiler's estimate
    trip_count: int | None = None
    details: dict[str, str] = field(default_factory=dict)  # a matmul's or a sort's dimensions
    kernel_cost: KernelCost | None = None
    kernel_checksum: int | None = None  # of a Pallas kernel's compiled body
    unique_id: int | None = None  # from a proto only. Its buffer assignment names ops by this
    is_deferred: bool = False  # a send or recv that starts only with the next one that is not

    def read_backend_config(self, config: str) -> None:
        """Take what is of use from the JSON that the TPU compiler attaches to an op."""
        if self.opcode in ("send", "recv"):
            self.is_deferred = "AGGREGATE_STATUS_DEFER" in config
        elif self.opcode == "custom-call" and (match := _KERNEL_COST.search(config)):
            given = dict(_COST_FIELD.findall(match[1]))
            self.kernel_cost = KernelCost(*(int(given.get(n, 0)) for n in KernelCost._fields))
        if self.opcode == "custom-call" and (start := config.find('"body"')) >= 0:
            body = config[start : config.find(",", start)]
            self.kernel_checksum = zlib.crc32(body.encode(errors="replace"))
        if "estimated_cycles" in config and (match := _CYCLES.search(config)):
            self.cycles = int(match[1])
        if self.opcode == "while" and (match := _TRIPS.search(config)):
            self.trip_count = int(match[1])

    @property
    def group_size(self) -> int | None:
        return parse_groups(self.groups).size

    @property
    def runs_computations(self) -> bool:
        """Whether it runs other computations op by op, which a fusion does not."""
        return self.opcode in ("while", "call", "conditional")

    @property
    def uses_matrix_unit(self) -> bool:
        """Whether it is a matmul or a Pallas kernel."""
        return self.opcode in (*MATMUL_OPCODES, "ragged-dot") or self.custom_call_target == PALLAS

    @property
    def is_transfer(self) -> bool:
        return self.is_host_transfer and self.opcode in TRANSFER_OPCODES


class Computation:
    """A list of instructions. It is parsed on first use, since a capture needs only a few."""

    def __init__(
        self,
        name: str,
        parse: Callable[[], tuple[list[Instruction], str]],
        outline: Callable[[], Hashable] | None = None,
    ):
        """`outline` gives the same for computations that differ only in names and sources."""
        self.name = name
        self.outline = outline or (lambda: name)
        self._parse = parse

    @cached_property
    def _parsed(self) -> tuple[dict[str, Instruction], str]:
        instructions, root = self._parse()
        return {instruction.name: instruction for instruction in instructions}, root

    @cached_property
    def instructions(self) -> dict[str, Instruction]:
        """By name, in schedule order where the module is scheduled."""
        return self._parsed[0]

    @cached_property
    def opcodes(self) -> frozenset[str]:
        return frozenset([op.opcode for op in self.instructions.values()])

    @cached_property
    def users(self) -> dict[str, list[Instruction]]:
        """For each instruction's name, the instructions that have it as an operand."""
        found: dict[str, list[Instruction]] = {}
        for instruction in self.instructions.values():
            for operand in instruction.operands:
                found.setdefault(operand, []).append(instruction)
        return found

    @cached_property
    def parameters(self) -> dict[int | None, Instruction]:
        """By number."""
        return {op.number: op for op in self.instructions.values() if op.opcode == "parameter"}

    def operands(self, op: Instruction) -> list[Instruction]:
        """Those of an op's operands that are here. A pasted fragment may lack some."""
        known = self.instructions
        return [known[name] for name in op.operands if name in known]

    @cached_property
    def root(self) -> Instruction | None:
        return self.instructions.get(self._parsed[1])


class Module(Struct, dict=True):
    name: str
    computations: dict[str, Computation]
    entry: str
    is_scheduled: bool
    is_fragment: bool = False  # pasted lines, or a file that was cut off
    program_id: int | None = None
    file: str = ""
    devices: int | None = None  # in one slice, where the text's first line says
    buffer_assignment: bytes = b""  # of an HloProto, for hlo/assignment.py
    frames: Frames = NO_FRAMES

    def called(self, instruction: Instruction) -> list[Computation]:
        return [self.computations[name] for name in instruction.calls if name in self.computations]

    def fused(self, fusion: Instruction) -> Computation | None:
        """A fusion's body, or one that differs from it only in its ops' names and sources.

        Every layer of a model has the same fusions, so most bodies need never be parsed.
        """
        name = fusion.calls[0] if fusion.opcode == "fusion" and fusion.calls else ""
        if name not in self._twins and name in self.computations:
            body = self.computations[name]
            self._twins[name] = self._twins.setdefault((body.outline(),), body)
        return self._twins.get(name)

    @cached_property
    def _twins(self) -> dict[Hashable, Computation]:
        """A cache of parsed fusion bodies, keyed by name and by `(outline,)`."""
        return {}

    @cached_property
    def callers(self) -> dict[str, tuple[Computation, Instruction] | None]:
        """Each computation that the schedule runs op by op, with the op that calls it."""
        found: dict[str, tuple[Computation, Instruction] | None] = {self.entry: None}
        pending = [self.computations[self.entry]]
        while pending:
            computation = pending.pop()
            for instruction in computation.instructions.values():
                if instruction.runs_computations:
                    for inner in self.called(instruction):
                        if inner.name not in found:
                            found[inner.name] = (computation, instruction)
                            pending.append(inner)
        if self.is_fragment:  # a paste may hold a loop's body without the loop
            inner_names = {
                name
                for computation in self.computations.values()
                for instruction in computation.instructions.values()
                for name in instruction.calls
            }
            found |= {name: None for name in self.computations if name not in inner_names}
        return found

    def scheduled(self) -> Iterator[tuple[Computation, Instruction]]:
        """The ops that run one after another and show in a profile. A fusion's own are left out."""
        for name in self.callers:
            computation = self.computations[name]
            for instruction in computation.instructions.values():
                yield computation, instruction

    def find(self, name: str) -> tuple[Computation, Instruction] | None:
        """Find an instruction by name. Fusion bodies are searched last."""
        for key in (*self.callers, *self.computations):
            computation = self.computations[key]
            if name in computation.instructions:
                return computation, computation.instructions[name]
        return None
