"""Read again what a summary leaves out: ops' HLO text, call stacks, and the work inside them."""

from collections import defaultdict

import numpy as np
from msgspec import Struct

from megascale._common.arrays import MISSING, Array
from megascale.hlo.model import Module
from megascale.hlo.text import parse_instruction
from megascale.model.collective import Program
from megascale.model.op_detail import Inner, OpText, ProgramDetail, Spans
from megascale.read.trace import ENVIRONMENT_PLANE, OPS_LINE, SHRINK_STAT, Events, Plane, Trace
from megascale.summary.device import inner_events
from megascale.summary.device.catalog import STACK_STAT
from megascale.summary.device.inner_events import OFFLOAD_STATS
from megascale.summary.device.joined_ops import op_names
from megascale.summary.device.modules import Modules
from megascale.summary.device.runs import OpNumbers, read_runs


class HostDetail(Struct):
    programs: dict[Program, ProgramDetail]
    modules: Modules
    is_fixture: bool  # made by `shrink`, so it has no events of compute ops

    def module(self, program: Program) -> Module | None:
        """The whole module, if the capture or the dump given with it has that."""
        program_id = int(program.program_id) if program.program_id else None
        if facts := self.modules.find(program_id, program.module, []):
            return facts.module
        texts = self.programs.get(program, ProgramDetail()).texts.values()
        ran = [op for text in texts if (op := parse_instruction(text.hlo))]
        facts = self.modules.find(program_id, program.module, ran)
        return facts.module if facts else None


def read_detail(trace: Trace, modules: Modules) -> HostDetail:
    programs: dict[Program, ProgramDetail] = defaultdict(ProgramDetail)
    for core, plane in trace.cores().items():
        _add_core(programs, core, plane, inner_events.sparse_cores(trace, core), modules)
    environment = trace.planes.get(ENVIRONMENT_PLANE)
    is_fixture = bool(environment and SHRINK_STAT in environment.stats())
    return HostDetail(dict(programs), modules, is_fixture)


def _add_core(
    programs: dict[Program, ProgramDetail],
    core: int,
    plane: Plane,
    sparse_cores: list[Plane],
    modules: Modules,
) -> None:
    numbers = OpNumbers(plane, *read_runs(plane), modules)
    ran, kernels, starts = _scan(plane, numbers, OFFLOAD_STATS if sparse_cores else ())
    rows, owners, codes = numbers.describe(ran)
    details = [programs[owners[code]] for code in codes.tolist()]
    names = op_names(plane, rows).strings()
    if any(name not in detail.texts for detail, name in zip(details, names, strict=True)):
        stats = plane.metadata | plane.metadata_stats([STACK_STAT])
        texts = (stats[stat].take(rows).strings() for stat in ("name", "tf_op", STACK_STAT))
        for detail, name, hlo, scope, stack in zip(details, names, *texts, strict=True):
            detail.texts.setdefault(name, OpText(hlo, scope.removesuffix(":"), stack))
    place = {number: index for index, number in enumerate(ran.tolist())}
    for number, inner in inner_events.scopes_inside(plane, kernels).items():
        _add(details[place[number]].inside.setdefault(names[place[number]], Inner()), inner, core)
    for helper in sparse_cores:
        for number, inner in inner_events.offloads(helper, starts).items():
            known = details[place[number]].offloads.setdefault(names[place[number]], Inner())
            _add(known, inner, core)


def _scan(plane: Plane, numbers: OpNumbers, stats: tuple[str, ...]) -> tuple[Array, Events, Events]:
    """The ops in the order that they first ran, kernels' events, and SparseCore launches.

    In both sets of events, `row` is the op's number.
    """
    is_kernel = plane.metadata["hlo_category"].equal_to("custom-call")
    ran: dict[int, None] = {}
    kernels, starts = [], []
    for batch in plane.batches(OPS_LINE, stats=stats):
        events = Events(numbers.of(batch), batch.start_ps, batch.duration_ps, batch.stats)
        is_new = np.ones(len(numbers), bool)
        is_new[[*ran]] = False
        new = events.take(np.flatnonzero(is_new[events.row])).in_order()
        ran |= dict.fromkeys(new.row.tolist())
        kernels.append(events.take(np.flatnonzero(is_kernel[batch.row])))
        if stats:
            starts.append(events.take(np.flatnonzero(batch.stats[stats[-1]].integers() != MISSING)))
    return np.array([*ran], np.int64), Events.concat(kernels), Events.concat(starts, stats)


def _add(total: Inner, inner: Inner, core: int) -> None:
    total.cores.add(core)
    pairs = [(total.whole, inner.whole)]
    for name, spans in inner.parts.items():
        pairs.append((total.parts.setdefault(name, Spans(within=spans.within)), spans))
    for known, more in pairs:
        known.count += more.count
        known.total_ps += more.total_ps
