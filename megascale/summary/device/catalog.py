"""Describe each op that a host ran: its kind of work, its shapes, its origin and its cost."""

import zlib
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from string import digits
from typing import Any, NamedTuple

import numpy as np
from msgspec import Struct

from megascale._common import arrays
from megascale._common.arrays import MISSING, Array, Columns
from megascale._common.patterns import lazy_pattern
from megascale._native.texts import Dictionary, Texts, first_uses
from megascale.hlo.text import opcode_of
from megascale.model.call_stacks import is_library, parse_stack, user_frame
from megascale.model.collective import Program
from megascale.model.op_catalog import encode_catalog
from megascale.model.scopes import kernel_name, kernel_settings, training_pass
from megascale.model.work import CONTAINERS, MERGED_COMPUTE, NOT_COMPUTE, compute_work
from megascale.read.trace import COST_STATS, Values
from megascale.summary.device.modules import ModuleFacts
from megascale.summary.device.op_costs import Cost, recorded_cost
from megascale.summary.device.op_text import Signature, largest_shape, signature, start_name

STATS = ("name", "hlo_category", "tf_op", "source", "memory_access_breakdown", *COST_STATS)
STACK_STAT = "source_stack"
_SORT_STATS = ("hlo_category", "memory_access_breakdown", *COST_STATS)
_PROGRAM = ("module", "program_id")
_COMPILERS_CALL = lazy_pattern(r'custom_call_target="(?!tpu_custom_call)')  # and so not Pallas
_THREAD = lazy_pattern(r'async_execution_thread="(\w+)"')
_FIRST_OPERAND = lazy_pattern(r"async-(?:update|done)\([^%]*%([^\s,)]+)")


class _Described(NamedTuple):
    """The catalog's columns that come from an op's text."""

    category: str
    shape: str | None
    layout: str | None
    operands: str | None
    kernel_settings: str | None


class RanOps(Struct, eq=False, dict=True):
    """The ops that one host ran, with their stats.

    Hosts that ran the same ops compare equal, so that `catalog` describes them only once.
    """

    programs: list[Program]
    facts: list[ModuleFacts | None]  # each program's module, if it was opened
    program: Array
    work: Array  # a place in NOT_COMPUTE, or -1
    stats: dict[str, Values]  # STATS, and the op's own name as "op"
    read_stacks: Callable[[], Values] | None  # they are long, and seldom needed

    def __post_init__(self) -> None:
        buffers: list[Any] = [self.program, self.work]
        for values in self.stats.values():
            buffers += [np.ascontiguousarray(values.number), *values.text.buffers()[1:]]
        checksums = [(len(part), zlib.crc32(part)) for part in buffers if part is not None]
        self._key = (*self.programs, *self.facts, *checksums)

    def __hash__(self) -> int:
        return hash(self._key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, RanOps) and self._key == other._key


@lru_cache(maxsize=8)
def catalog(ops: RanOps) -> str:
    """The catalog, as JSON text: see model/op_catalog.py."""
    stats, read_stacks = ops.stats, ops.read_stacks
    ops.stats, ops.read_stacks = {}, None  # the cache keeps `ops`, and needs only its checksums
    names, texts = arrays.objects(stats["op"].strings()), stats["name"]
    # Every layer has ops that differ only in their names, so one of each sort is read.
    first, sort = _sorts(stats)
    examples = texts.take(first).strings()
    stated = stats["hlo_category"].take(first).strings()
    categories = [c or opcode_of(t) or "unknown" for c, t in zip(stated, examples, strict=True)]
    shapes = list(map(signature, examples))
    costs = _recorded_costs(categories, shapes, {n: v.take(first) for n, v in stats.items()})
    described = list(map(_described, examples, categories, shapes))
    columns = {
        **_columns(described, _Described._fields, sort),
        **_columns(costs, Cost._fields, sort),
        **_columns([(p.module, p.program_id) for p in ops.programs], _PROGRAM, ops.program),
    }
    category = columns["category"]
    category[names == MERGED_COMPUTE] = MERGED_COMPUTE
    scopes, sources = _origins(ops, names, stats, read_stacks)
    is_kernel = (category == "custom-call") & np.array(list(map(_may_be_pallas, examples)))[sort]
    for rows, cost in _kernel_costs(ops, np.flatnonzero(is_kernel), sort, names, texts, scopes):
        for column, value in zip(Cost._fields, cost, strict=True):
            columns[column][rows] = value
    # The number that ends a name tells nothing, and one digit of it leaves few distinct names.
    stems = [name[: len(name.rstrip(digits)) + 1] for name in names]
    work = arrays.mapped(compute_work, category, stems, _threads(ops, names, texts, category))
    columns |= {
        "name": np.where(names == "", "?", names),
        "work": np.where(ops.work >= 0, arrays.objects(NOT_COMPUTE)[ops.work], work),
        "pass": arrays.mapped(training_pass, stems, scopes),
        "scope": arrays.objects(scope or None for scope in scopes),
        "source": arrays.objects(source or None for source in sources),
    }
    return encode_catalog({name: column.tolist() for name, column in columns.items()})


def _sorts(stats: dict[str, Values]) -> tuple[Array, Array]:
    """The first op of each sort, and each op's sort.

    Ops of one sort have the same category and costs, and the same text but for the names in it.
    """
    texts = (stats["name"].texts.without_names(), *(stats[name].texts for name in _SORT_STATS))
    codes = [Dictionary().encode(column) for column in texts]
    codes += [arrays.numbered(stats[name].number)[1] for name in COST_STATS]
    sort = Dictionary().encode(Texts.of_rows(*codes))
    return first_uses(sort, 0), sort


def _columns(records: Sequence[tuple], names: Sequence[str], codes: Array) -> Columns:
    """A row for each code, which is a place in `records`."""
    return {
        name: arrays.objects(record[place] for record in records)[codes]
        for place, name in enumerate(names)
    }


def _described(text: str, category: str, shapes: Signature) -> _Described:
    shape, settings = largest_shape(shapes.result), None
    if category in CONTAINERS:  # a loop's operands and results are all the state of the step
        return _Described(category, shape, None, None, None)
    if category == "custom-call":
        settings = kernel_settings(text.partition("kernel_metadata=")[2])
    return _Described(category, shape, shapes.result or None, shapes.operands or None, settings)


def _may_be_pallas(text: str) -> bool:
    return not _COMPILERS_CALL.search(text)


def _origins(
    ops: RanOps,
    names: Array,
    stats: dict[str, Values],
    read_stacks: Callable[[], Values] | None,
) -> tuple[list[str], list[str]]:
    """Each op's scope, and the line of the user's own code that made it."""
    stated, codes = stats["tf_op"].encoded()
    scopes = arrays.objects(scope.removesuffix(":") for scope in stated)[codes].tolist()
    stated, codes = stats["source"].encoded()
    sources = arrays.objects(stated)[codes].tolist()
    if read_stacks and any(map(is_library, stated)):
        stacks, codes = read_stacks().encoded()
        frames = [user_frame(parse_stack(stack)) for stack in stacks]
        sources = [frames[code] or own for code, own in zip(codes.tolist(), sources, strict=True)]
    for row, code in enumerate(ops.program.tolist()):
        facts = ops.facts[code]
        if facts and names[row] in facts.ops:  # some profiles leave out what the module has
            op = facts.ops[names[row]][1]
            scopes[row] = scopes[row] or op.scope
            if not sources[row] or is_library(sources[row]):
                sources[row] = op.source or sources[row]
    return scopes, sources


def _recorded_costs(
    categories: list[str], shapes: list[Signature], stats: dict[str, Values]
) -> list[Cost]:
    """Each op's FLOPs and bytes, as the profile states them."""
    figures = np.stack([stats[name].integers() for name in COST_STATS], axis=1)
    if stats["bytes_accessed"].has_text or stats["flops"].has_text:
        # A JSON trace mixes each event's stats with its op's. The events of a kernel that states
        # no cost have a wrong count of FLOPs, and no bytes.
        is_kernel = np.array([category == "custom-call" for category in categories], bool)
        figures[is_kernel & (figures[:, -1] <= 0)] = MISSING
    breakdowns = stats["memory_access_breakdown"].text.to_pylist()
    return list(map(recorded_cost, categories, shapes, map(tuple, figures.tolist()), breakdowns))


def _kernel_costs(
    ops: RanOps, kernels: Array, sort: Array, names: Array, texts: Values, scopes: list[str]
) -> Iterator[tuple[list[int], Cost]]:
    """The rows of each kernel that we can cost from its operands, and that cost."""
    if not len(kernels):
        return
    from megascale.summary.device.known_kernels import known_costs  # many jobs have no kernel

    by_program: dict[int, dict[tuple, list[int]]] = {}
    for row in kernels.tolist():
        alike = (kernel_name(names[row], scopes[row]), sort[row])
        by_program.setdefault(ops.program[row], {}).setdefault(alike, []).append(row)
    for program, groups in by_program.items():
        examples = {names[row]: (texts.string(row), scopes[row]) for row, *_ in groups.values()}
        facts = ops.facts[program]
        known = known_costs(examples, facts.module if facts else None)
        for rows in groups.values():
            if cost := known.get(names[rows[0]]):
                yield rows, cost


def _threads(ops: RanOps, names: Array, texts: Values, categories: Array) -> list[str | None]:
    """The thread that runs each asynchronous op's work, where its start op names one."""
    threads: list[str | None] = [None] * len(names)
    if not texts.containing("async_execution_thread=").any():
        return threads
    own = [row for row, category in enumerate(categories) if category.startswith("async-")]
    text_of = dict(zip(own, texts.take(np.array(own, int)).strings(), strict=True))
    rows = {(int(ops.program[row]), names[row]): row for row in own}
    for row in rows.values():
        if match := _THREAD.search(text_of[row]):
            threads[row] = match[1]
    for phase in ("async-update", "async-done"):
        for (program, _), row in rows.items():
            if categories[row] == phase and (match := _FIRST_OPERAND.search(text_of[row])):
                before = rows.get((program, match[1]), rows.get((program, start_name(match[1]))))
                if before is not None and threads[before]:
                    threads[row] = threads[before]
    return threads
