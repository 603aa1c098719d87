"""Say what each kind of op on a core is: DCN, another host transfer, ICI, or compute."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np
from msgspec import Struct, field
from msgspec.structs import replace

from megascale._common import arrays
from megascale._common.arrays import Array
from megascale._common.patterns import lazy_pattern
from megascale.hlo.dcn import dcn_collectives, is_megascale
from megascale.hlo.ici import IciMatch, by_opcode, ici_collective
from megascale.hlo.model import TRANSFER_OPCODES, Instruction
from megascale.hlo.text import parse_instruction
from megascale.model.collective import Collective, Origin, Program
from megascale.model.summary import IciOp
from megascale.model.work import NOT_COMPUTE
from megascale.read.trace import Values
from megascale.summary.device.modules import ModuleFacts, Modules

DCN, HOST_TRANSFER, ICI, COMPUTE = range(4)  # overlapping time goes to the first of these

_PLAIN_CATEGORY = lazy_pattern(
    r"(?:loop|convolution|output|input) fusion|data formatting|non-fusion elementwise"
    r"|copy-(?:start|done)|broadcast|convolution|while|conditional|custom-call"
)
_WORTH_PARSING = ("send", "recv", "all-", "collective", "reduce-scatter", "call-")
_MAY_WRAP_A_COLLECTIVE = ("kind=kCustom", "async-start(", "async-done(")  # only a module can tell
_HOST_MEMORY = "S(5)"  # in an array's layout
_HOST_CATEGORIES = ("host ", "infeed", "outfeed")
_FIRST_OPERAND = lazy_pattern(r" fusion\((\w+\[[^\]]*\])")
_BARE_TRANSFER = lazy_pattern(r"(send-done|recv-done|send|recv)(?:\.\d+)?")


def candidates(metadata: dict[str, Values], has_modules: bool = True) -> Array:
    """Which metadata rows may be something other than compute. This parses no HLO."""
    categories, codes = metadata["hlo_category"].encoded()
    plain, telling = np.array([*map(_category_says, categories)], bool).reshape(-1, 2)[codes].T
    texts = metadata["name"].texts
    found = telling | texts.containing([_HOST_MEMORY.encode()])
    unsure = np.flatnonzero(~plain & ~found)
    words = _WORTH_PARSING + (_MAY_WRAP_A_COLLECTIVE if has_modules else ())
    found[unsure] = texts.take(unsure).containing([word.encode() for word in words])
    return found


@lru_cache(maxsize=1024)
def _category_says(category: str) -> tuple[bool, bool]:
    """Whether an op of this category is ordinary compute, and whether it is communication."""
    communicates = by_opcode("", category) or category.startswith(_HOST_CATEGORIES)
    return bool(_PLAIN_CATEGORY.fullmatch(category)), bool(communicates)


class OpKinds(Struct):
    """What each distinct op is. The arrays have a row for each op."""

    part: Array
    role: Array  # a place in TRANSFER_OPCODES for a host-transfer op, else -1
    collective: Array  # into `collectives`, or -1
    ici: Array  # into `ici_ops`, or -1
    in_host_memory: Array  # whether it copies to or from the host's memory
    collectives: list[Collective] = field(default_factory=list)
    ici_ops: list[IciOp] = field(default_factory=list)
    transfers: dict[int, Instruction] = field(default_factory=dict)
    unreadable: int = 0  # host transfers whose names hold no HLO, and that no module explains

    @property
    def work(self) -> Array:
        """A place in NOT_COMPUTE, or -1."""
        offload = self.in_host_memory & (self.role < 0)
        found = {
            "dcn": self.part == DCN,
            "offload": (self.part == HOST_TRANSFER) & offload,
            "callback": (self.part == HOST_TRANSFER) & ~offload,
            "ici": self.part == ICI,
        }
        return np.select([found[work] for work in NOT_COMPUTE], list(range(len(found))), -1)


def classify(
    metadata: dict[str, Values],
    rows: Array,
    programs: Sequence[Program],
    modules: Modules,
    describing: bool = True,
) -> OpKinds:
    """Say what the op in each metadata row of `rows` is. `programs` has each one's program.

    Without `describing`, only `part` is set, and DCN ops count as other host transfers. That is
    much quicker.
    """
    role, collective, ici = np.full((3, len(rows)), -1)
    names = metadata["name"].take(rows)
    in_host_memory = names.containing(_HOST_MEMORY) & names.containing("-start(", "-done(")
    kinds = OpKinds(np.full(len(rows), COMPUTE), role, collective, ici, in_host_memory)
    categories = metadata["hlo_category"].take(rows).strings()
    shown = metadata["display_name"].take(rows).strings()
    ops = list(map(_instruction, names.strings(), shown, categories))
    kinds.part[kinds.in_host_memory] = HOST_TRANSFER
    kinds.part[np.array([c.startswith(_HOST_CATEGORIES) for c in categories], bool)] = HOST_TRANSFER
    distinct = list(dict.fromkeys(programs))
    codes = np.array([*map({p: i for i, p in enumerate(distinct)}.get, programs)], np.int64)
    for code, members in arrays.groups(codes).items():
        program, ran = distinct[code], {i: ops[i] for i in members.tolist()}
        program_id = int(program.program_id) if program.program_id else None
        facts = modules.find(program_id, program.module, list(ran.values()))
        if facts:
            ran = {
                i: facts.ops[op.name][1] if op.name in facts.ops else op for i, op in ran.items()
            }
        matches = _mark_ici(kinds, ran, categories, facts)
        kinds.part[[index for index, op in ran.items() if op.is_transfer]] = HOST_TRANSFER
        if describing:
            _describe_ici(kinds, program, ran, matches, facts, metadata, rows)
            _mark_transfers(kinds, program, ran, facts, _Origins(metadata, rows, ran))
    return kinds


@lru_cache(maxsize=1 << 15)
def _instruction(text: str, display_name: str, category: str) -> Instruction:
    """Parse the event's HLO text. If it has none, use what its name and category say."""
    op = parse_instruction(text)
    if not op:
        name = display_name or text
        bare = None if category else _BARE_TRANSFER.fullmatch(name)
        op = Instruction(name, bare[1] if bare else "", "", is_host_transfer=bool(bare))
    if category.startswith("host ") and category[5:] in TRANSFER_OPCODES:
        op.opcode, op.is_host_transfer = category[5:], True
    return op


def _mark_ici(
    kinds: OpKinds, ran: dict[int, Instruction], categories: list[str], facts: ModuleFacts | None
) -> dict[int, IciMatch]:
    matches = {}
    for index, op in ran.items():
        found = facts.ici(op.name) if facts and op.name in facts.ops else ici_collective(op)
        if found := found or by_opcode(op.opcode, categories[index]):
            kinds.part[index], matches[index] = ICI, found
    return matches


def _describe_ici(
    kinds: OpKinds,
    program: Program,
    ran: dict[int, Instruction],
    matches: dict[int, IciMatch],
    facts: ModuleFacts | None,
    metadata: dict[str, Values],
    rows: Array,
) -> None:
    own = rows[list(matches)]
    stats = (metadata[name].take(own).strings() for name in ("name", "tf_op", "source"))
    found: dict[str, IciOp] = {}
    for (index, match), text, scope, source in zip(matches.items(), *stats, strict=True):
        operand = _FIRST_OPERAND.search(text)
        op = match.collective(program, ran[index], operand[1] if operand else "")
        found[op.name] = replace(
            op, scope=op.scope or scope.removesuffix(":"), source=op.source or source
        )
    for index in matches:
        op = found[ran[index].name]
        if op.phase in ("update", "done"):
            op = _join_start(op, ran[index], found)
        found[op.name] = op
    for index in matches:
        op = found[ran[index].name]
        if not op.scope and facts and op.start_op in facts.ops:
            # The partitioner gives its own collectives no scope, so take that of their data.
            made_by = facts.op_origin(op.start_op)
            op = replace(op, scope=made_by.scope, source=op.source or made_by.source)
        kinds.ici[index] = len(kinds.ici_ops)
        kinds.ici_ops.append(op)


def _join_start(op: IciOp, instruction: Instruction, found: dict[str, IciOp]) -> IciOp:
    """Describe a later op of an asynchronous collective as its start op is described."""
    # Its first operand is usually its start op. In a fused collective it isn't, so try its name.
    for name in (*instruction.operands[:1], op.name.replace(f"-{op.phase}", "-start")):
        start = found.get(name)
        if start and start.phase == "start":
            # The compiler often leaves the scope on only one of the two.
            start = replace(start, scope=start.scope or op.scope, source=start.source or op.source)
            found[name] = start
            return replace(start, name=op.name, phase=op.phase)
    return op


def _mark_transfers(
    kinds: OpKinds,
    program: Program,
    ran: dict[int, Instruction],
    facts: ModuleFacts | None,
    origins: "_Origins",
) -> None:
    transfers = {index: op for index, op in ran.items() if op.is_transfer}
    kinds.transfers |= transfers
    kinds.unreadable += sum(not op.shape for op in transfers.values())
    whole = facts and all(op.name in facts.ops for op in transfers.values())
    found = facts.collectives if facts and whole else dcn_collectives(transfers.values())
    names = {op.name for op in transfers.values()}
    member: dict[str, int] = {}
    for rendezvous in found:
        own = [op.name for ops in rendezvous.ops.values() for op in ops]
        if not names.isdisjoint(own):
            member |= dict.fromkeys(own, len(kinds.collectives))
            send = rendezvous.op_name("send") or ""
            made_by = facts.origin(rendezvous) if facts and whole else origins.of(send)
            kinds.collectives.append(rendezvous.collective(program, made_by))
    for index, op in transfers.items():
        kinds.role[index] = TRANSFER_OPCODES.index(op.opcode)
        kinds.collective[index] = member.get(op.name, -1)
        if op.name in member or is_megascale(op):
            kinds.part[index] = DCN


class _Origins:
    """Finds a send's scope when there is no module: its own, or that of the op that feeds it."""

    def __init__(self, metadata: dict[str, Values], rows: Array, ran: dict[int, Instruction]):
        self._metadata = metadata
        self._sends = {op.name: (int(rows[i]), op) for i, op in ran.items() if op.opcode == "send"}
        self._rows: dict[tuple[str, int], int] | None = None

    def of(self, send: str) -> Origin:
        if send not in self._sends:
            return Origin()
        row, op = self._sends[send]
        programs = self._metadata["program_id"].number
        if not self._at(row).scope and op.operands:
            if self._rows is None:
                keys = zip(self._metadata["display_name"].strings(), programs.tolist(), strict=True)
                self._rows = {key: index for index, key in enumerate(keys)}
            row = self._rows.get((op.operands[0], int(programs[row])), row)
        return self._at(row)

    def _at(self, row: int) -> Origin:
        scope = self._metadata["tf_op"].string(row).removesuffix(":")
        return Origin(scope, self._metadata["source"].string(row))
