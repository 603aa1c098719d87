"""Find the DCN collectives among a module's host transfers."""

from collections.abc import Iterable

from msgspec import Struct, field

from megascale.hlo.model import Instruction
from megascale.hlo.shapes import element, size_bytes
from megascale.model.collective import DCN, Collective, Origin, Program
from megascale.model.groups import parse_groups

MEGASCALE_HANDLER = "xla_megascale_runtime"


def network_bytes(transfer_type: str, received: int | None, group_size: int | None) -> int | None:
    """What one device sends over the network, for a received buffer of `received` bytes."""
    if received is None:
        return None
    if transfer_type in ("ONE_TO_ONE", "RAGGED_ALL_TO_ALL"):
        return received  # ragged: at most, the whole buffer comes from other slices
    if not group_size:
        return None
    peers = group_size - 1
    return {
        "ALL_REDUCE": 2 * peers * received // group_size,
        "ALL_GATHER": peers * received // group_size,
        "ALL_TO_ALL": peers * received // group_size,
        "REDUCE_SCATTER": peers * received,
    }.get(transfer_type)


class Rendezvous(Struct):
    """The send and recv ops of one DCN collective, which share a rendezvous name."""

    name: str
    ops: dict[str, list[Instruction]] = field(default_factory=dict)  # by opcode

    def op_name(self, opcode: str) -> str | None:
        return min((op.name for op in self.ops.get(opcode, ())), default=None)

    def _attribute(self, key: str) -> str:
        values = (op.attributes.get(key) for ops in self.ops.values() for op in ops)
        return next(filter(None, values), "")

    @property
    def transfer_type(self) -> str:
        return self._attribute("_xla_megascale_transfer_type")

    @property
    def target(self) -> str:
        return self._attribute("_xla_megascale_target")

    @property
    def shape(self) -> str:
        """Of the received buffer."""
        ops = self.ops.get("recv-done") or self.ops.get("recv")
        return element(ops[0].shape, 0) if ops else ""

    @property
    def bytes(self) -> int | None:
        group_size = parse_groups(self.target).size
        return network_bytes(self.transfer_type, size_bytes(self.shape), group_size)

    def collective(self, program: Program, made_by: Origin) -> Collective:
        return Collective(
            transport=DCN,
            module=program.module,
            program_id=program.program_id,
            name=self.name,
            kind=self.transfer_type or None,
            groups_text=self.target,
            shape=self.shape,
            bytes=self.bytes,
            scope=made_by.scope,
            source=made_by.source,
            send_op=self.op_name("send"),
            recv_op=self.op_name("recv-done"),
        )


def is_megascale(op: Instruction) -> bool:
    handler = op.attributes.get("_xla_host_transfer_handler_name")
    return handler == MEGASCALE_HANDLER or "_xla_megascale_transfer_type" in op.attributes


def dcn_collectives(instructions: Iterable[Instruction]) -> list[Rendezvous]:
    """Group one module's ops. Callbacks and host offload are left out."""
    transfers = [op for op in instructions if op.is_transfer]
    starts = [op for op in transfers if op.opcode in ("send", "recv")]
    by_channel: dict[tuple[str, int | None], Instruction] = {
        (op.opcode, op.channel_id): op for op in starts if op.channel_id is not None
    }
    by_name = {op.name: op for op in starts}
    found: dict[str, Rendezvous] = {}
    for op in transfers:
        start: Instruction | None = op
        if op.opcode.endswith("-done"):
            # The channel comes first: a pipelined op's operand is the loop's parameter.
            start = by_channel.get((op.opcode.removesuffix("-done"), op.channel_id))
            start = start or by_name.get(op.operands[0] if op.operands else "")
        name = (
            start and is_megascale(start) and start.attributes.get("_xla_host_transfer_rendezvous")
        )
        if name:
            found.setdefault(name, Rendezvous(name)).ops.setdefault(op.opcode, []).append(op)
    return list(found.values())
