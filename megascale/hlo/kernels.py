"""What a Pallas kernel does, worked out from the `tpu_custom_call` that runs it.

The kernel's body is opaque, but its operands and block sizes tell the work of the two kinds that
matter in training: splash attention, and the grouped matmuls of a mixture of experts.
"""

import math
import re
from typing import NamedTuple

from megascale.hlo.buffers import Buffer, buffers, round_up
from megascale.hlo.matmuls import Matmul, input_type
from megascale.hlo.model import Computation, Instruction

_SPLASH = re.compile(r"splash_m[hq]a_(fwd|dq|dkv)")
_DEFAULT_BLOCK = 512  # MaxText's, for attention blocks and for the rows of a grouped matmul


class KernelWork(NamedTuple):
    category: str
    matmuls: list[Matmul]  # as the kernel runs them, in whole blocks
    flops: float
    grid_steps: float = 0  # Pallas runs a kernel's body once for each point of its grid.
    scores: float = 0  # query-key pairs whose softmax runs between the matmuls, not beside them
    hbm_bytes: float | None = None  # None if it reads and writes each array once
    uses_one_core: bool = False  # even where a device has two


def kernel_work(place: Computation, op: Instruction, window: int | None) -> KernelWork | None:
    """None if nothing tells the kernel's work. `window` is the module's `sliding_window`."""
    operands, cost = _operands(place, op), op.kernel_cost
    if attention := _Attention.of(op, operands):
        return attention.work(window)
    if grouped := _grouped_matmul(op, operands):
        return grouped
    if not cost or not (cost.flops or cost.bytes_accessed):
        return None
    inputs = sorted(operands, key=lambda buffer: buffer.elements)[-2:]
    dtype = input_type(*inputs) if len(inputs) == 2 else "bf16"
    # The shapes of its matmuls are not known, so they are taken to fill the matrix unit.
    matmul = Matmul(cost.flops / (2 * 1024**3), 1024, 1024, 1024, dtype)
    return KernelWork("kernel", [matmul], cost.flops, hbm_bytes=cost.bytes_accessed or None)


def sliding_window(place: Computation, op: Instruction) -> int | None:
    """The tokens that each query looks back on, if `op` is forward attention with a window."""
    attention = _Attention.of(op, _operands(place, op))
    if not attention or attention.phase != "fwd" or not attention.listed_blocks:
        return None
    if attention.listed_blocks >= 0.9 * attention.blocks * attention.causal_share:
        return None
    span = attention.listed_blocks / attention.blocks * attention.keys
    return max(round(span) - max(attention.block_q, attention.block_kv), 1)


def _operands(place: Computation, op: Instruction) -> list[Buffer]:
    return [buffer for operand in place.operands(op) for buffer in buffers(operand.laid_out)]


def _setting(op: Instruction, *names: str) -> int | None:
    """A block size. New kernels give it in their metadata, and old ones in their name."""
    text = op.attributes.get("kernel_metadata", "") + " " + op.name
    match = re.search(rf"(?<![a-z])(?:{'|'.join(names)})(?:\W+|_)([1-9]\d{{0,8}})", text)
    return int(match[1]) if match else None


def _is_float(buffer: Buffer) -> bool:
    return buffer.dtype.startswith(("bf", "f"))


class _Attention(NamedTuple):
    op: Instruction
    phase: str  # fwd, dq or dkv
    sequences: int  # in the batch
    heads: int
    queries: int
    keys: int
    head_size: int
    value_size: int
    block_q: int
    block_kv: int
    listed_blocks: int  # of one head, that the kernel's grid visits; 0 if it has no list of them
    is_masked: bool
    has_stored_mask: bool  # A causal mask is computed in the kernel. Most others are operands.
    returns_dq: bool  # as the dkv kernel does when the backward pass is fused
    dtype: str

    @classmethod
    def of(cls, op: Instruction, operands: list[Buffer]) -> "_Attention | None":
        match = _SPLASH.search(op.name) or _SPLASH.search(op.scope)
        arrays = [i for i, b in enumerate(operands) if _is_float(b) and len(b.dims) > 1]
        if not match or len(arrays) < 3:
            return None
        phase, (q, k, v) = match[1], (operands[i] for i in arrays[:3])
        # Either of the last two dimensions may be the sequence. The head size is the shorter.
        (head_size, queries), (_, keys), (value_size, _) = (sorted(b.dims[-2:]) for b in (q, k, v))
        suffix = "" if phase == "fwd" else f"_{phase}"
        block_q = min(_setting(op, f"block_q{suffix}") or _DEFAULT_BLOCK, queries)
        block_kv = min(_setting(op, f"block_kv{suffix}") or _DEFAULT_BLOCK, keys)
        # Before q come tables with an entry for each block: JAX's are [head, q, kv], and
        # Tokamax's are flat. After v come the segment ids, and then the mask.
        tables = [math.prod(b.dims[-2:]) for b in operands[: arrays[0]] if b.dims]
        masks = [b for b in operands[arrays[2] :] if not _is_float(b)]
        if "segmented" in op.name + op.scope:
            masks = masks[2:]
        stored = any(
            len(b.dims) > 2 and sorted(b.dims[-2:]) == sorted((block_q, block_kv)) for b in masks
        )
        return cls(
            op,
            phase,
            math.prod(q.dims[:-3]),
            q.dims[-3] if len(q.dims) > 2 else 1,
            queries,
            keys,
            head_size,
            value_size,
            block_q,
            block_kv,
            max(tables, default=0),
            bool(masks),
            stored,
            any(b.elements >= q.elements for b in buffers(op.laid_out)[-3:-2] if queries in b.dims),
            input_type(q, k),
        )

    @property
    def blocks(self) -> float:
        return self.queries * self.keys / (self.block_q * self.block_kv)

    @property
    def causal_share(self) -> float:
        """Half of the blocks, and the other half of those on the diagonal."""
        return min(0.5 + max(self.block_q, self.block_kv) / self.keys / 2, 1)

    def _products(self) -> list[Matmul]:
        """The matmuls of one block."""

        def scores(depth: int) -> Matmul:
            return Matmul(1, self.block_q, depth, self.block_kv, self.dtype)

        def weighted(columns: int) -> Matmul:
            return Matmul(1, self.block_q, self.block_kv, columns, self.dtype)

        head, value = self.head_size, self.value_size
        if self.phase == "fwd":
            return [scores(head), weighted(value)]
        # The backward kernels compute the scores again, and then the gradients.
        products = [scores(head), scores(value), weighted(head)]
        if self.phase == "dkv":
            products.append(weighted(value))
            if self.returns_dq:
                products.append(weighted(head))
        return products

    def work(self, window: int | None) -> KernelWork:
        products, cost = self._products(), self.op.kernel_cost
        heads = self.sequences * self.heads
        block_flops = sum(product.flops for product in products)
        visited = self.listed_blocks or self.blocks
        computed = min(visited, self.blocks * (self.causal_share if self.is_masked else 1))
        if cost and cost.transcendentals:
            # Tokamax's estimate is only an upper bound: going forward, it ignores the mask. One
            # with no transcendentals is a figure that the user set to steer the scheduler.
            computed = min(computed, cost.flops / block_flops / heads)
        if window and self.has_stored_mask and visited >= self.blocks:
            # A fused backward kernel lists every block, so its window is the forward kernel's.
            band = window + max(self.block_q, self.block_kv)
            computed = min(computed, self.blocks * band / self.keys)
        count = heads * computed
        return KernelWork(
            "attention",
            [product._replace(repeats=count) for product in products],
            flops=count * block_flops,
            grid_steps=heads * visited,
            # Tokamax's kernels, which have a cost estimate, hide the softmax behind the matmuls.
            scores=0 if cost else count * self.block_q * self.block_kv,
            uses_one_core=self.phase != "fwd" and self.sequences == 1,
        )


def _grouped_matmul(op: Instruction, operands: list[Buffer]) -> KernelWork | None:
    """Rows sorted by expert, each multiplied by its expert's weights; or the weights' gradient.

    Its name varies, so it is known by its shapes: tables of integers, and then [rows, depth] with
    [experts, depth, columns], or else two arrays of rows that make [experts, depth, columns].
    """
    tables = [b for b in operands if b.dtype in ("s32", "u32") and len(b.dims) == 1]
    arrays = [b for b in operands if len(b.dims) > 1]
    largest = sorted(arrays, key=lambda buffer: buffer.elements)[-2:]
    results = buffers(op.laid_out)
    if not tables or len(largest) < 2 or not results:
        return None
    left, right = sorted(largest, key=lambda buffer: (len(buffer.dims), arrays.index(buffer)))
    result = max(results, key=lambda buffer: buffer.elements)
    ranks = (len(left.dims), len(right.dims), len(result.dims))
    if ranks == (2, 3, 2) and left.dims[0] == result.dims[0] and left.dims[1] in right.dims[1:]:
        (rows, depth), experts = left.dims, right.dims[0]
        columns = right.elements // (experts * depth)
    elif ranks == (2, 2, 3) and right.dims[0] in left.dims and right.dims[1] == result.dims[2]:
        (experts, depth, columns), rows = result.dims, right.dims[0]
    else:
        return None
    given = [
        int(size) for size in re.findall(r"[1-9]\d*", op.attributes.get("ragged_dot_tiling", ""))
    ]
    tile_m, tile_k, tile_n = given if len(given) == 3 else (_DEFAULT_BLOCK, depth, columns)
    tile_m = min(_setting(op, "tile_m", "tm") or tile_m, rows)
    tile_k = min(_setting(op, "tile_k", "tk") or tile_k, depth)
    tile_n = min(_setting(op, "tile_n", "tn") or tile_n, columns)
    # With expert parallelism the first table covers all experts, and only some rows are ours.
    share = 1 / max(tables[0].elements // experts, 1) if experts > 1 else 1
    # A tile of rows that holds two experts' tokens is computed for each. The second version of
    # the kernel starts each expert on a new tile, and so wastes only half a tile on average.
    wasted = experts / 2 if "gmm_v2" in op.name else experts - 1
    visits = rows * share / tile_m + wasted
    across_k, across_n = math.ceil(depth / tile_k), math.ceil(columns / tile_n)
    if ranks == (2, 3, 2):
        # An expert's weights stay on the chip between visits only if one tile spans their depth.
        loads = visits if across_k > 1 else experts
        moved = share * (left.bytes * across_n + result.bytes) + right.bytes / experts * loads
    else:
        moved = share * (left.bytes * across_n + right.bytes * across_k) + result.bytes
    matmul = Matmul(
        visits, tile_m, round_up(depth, tile_k), round_up(columns, tile_n), input_type(left, right)
    )
    flops = 2 * rows * share * depth * columns
    return KernelWork("grouped matmul", [matmul], flops, visits * across_k * across_n, 0, moved)
