"""What one run of an op costs, from the compiler's figures in the profile."""

from typing import NamedTuple

from google.protobuf.message import DecodeError

from megascale._common.protos import Messages
from megascale.cost.matmuls import input_type
from megascale.hlo.buffers import buffers
from megascale.model.work import CONTAINERS
from megascale.summary.device.op_text import Signature, arrays_in

# Field numbers: XProf's op_metrics.proto.
_MESSAGES = Messages(
    "megascale_memory",
    {"Breakdown": "*Access accesses 1", "Access": "uint64 memory_space 2, uint64 size 3"},
)
_IN_JSON = b"<opaque bytes>"  # all that a JSON trace has of a breakdown
_HBM = 1


class Cost(NamedTuple):
    """These are columns of the catalog. Unknown is None."""

    flops: int | None = None
    bytes_accessed: int | None = None
    hbm_bytes: int | None = None
    cost_source: str | None = None
    flops_type: str | None = None


def recorded_cost(
    category: str, shapes: Signature, figures: tuple[int, int, int], breakdown: bytes
) -> Cost:
    """`figures` are the op's `flops`, `model_flops` and `bytes_accessed`; negative if absent."""
    if category in CONTAINERS:
        return Cost()  # the ops inside have their own
    is_kernel = category == "custom-call"
    # The compiler can't see into a kernel, and gives 0 unless its author stated a cost.
    least = 1 if is_kernel else 0
    scaled, plain, accessed = (figure if figure >= least else None for figure in figures)
    flops = plain if scaled is None else scaled  # JSON traces have only `model_flops`
    if flops is None and accessed is None:
        return Cost()
    in_hbm = _stated_hbm_bytes(breakdown) if accessed else accessed
    if accessed and in_hbm is None:
        in_hbm = _hbm_bytes_by_layout(category, shapes, accessed)
    # Where the two counts differ, `flops` is already scaled to what bf16 would do in that time.
    flops_type = _matmul_type(shapes.operands) if flops and plain in (None, flops) else None
    return Cost(flops, accessed, in_hbm, "stated" if is_kernel else "compiler", flops_type)


def _matmul_type(operands: str) -> str | None:
    """The type of a matmul's inputs, if both are narrower than bf16."""
    try:
        largest = sorted(buffers(operands), key=lambda buffer: buffer.elements)
    except ValueError:
        return None
    # A fusion may have a wider and larger operand, which it adds to the product.
    narrow = [buffer for buffer in largest if input_type(buffer, buffer) != "bf16"]
    matrices = [buffer for buffer in narrow if len(buffer.dims) > 1]
    return input_type(*matrices[-2:]) if len(matrices) > 1 else None


def _stated_hbm_bytes(breakdown: bytes) -> int | None:
    if breakdown in (b"", _IN_JSON):
        return None
    try:
        accesses = _MESSAGES["Breakdown"].FromString(breakdown).accesses
    except DecodeError:
        return None
    total = sum(access.size for access in accesses if access.memory_space == _HBM)
    return total if accesses and total < 2**63 else None


def _hbm_bytes_by_layout(category: str, shapes: Signature, accessed: int) -> int:
    """Estimate how many of the `accessed` bytes are in HBM, from where the op's arrays lie."""
    result, operands = arrays_in(shapes.result), arrays_in(shapes.operands)
    if not any(array.size for array in result):  # the event's name is not HLO text
        return accessed
    written = sum(array.size for array in result if array.in_hbm)
    read = sum(array.size for array in operands if array.in_hbm)
    # An asynchronous copy names both arrays in both ops. The start reads, and the done writes.
    if category.endswith("-done"):
        return min(written, accessed)
    if category == "copy-start":
        return min(read, accessed)
    elsewhere = sum(array.size for array in (*result, *operands) if not array.in_hbm)
    return max(min(accessed - elsewhere, written + read), 0) if elsewhere else accessed
