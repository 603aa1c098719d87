"""Everything that a capture says of an op, or of a group of ops."""

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from megascale._common.errors import InputError
from megascale.analysis.compute.ops import Ops
from megascale.analysis.compute.sums import op_keys
from megascale.analysis.explain import inside, names
from megascale.analysis.explain.graph import Graph, ModuleGraph, TracedGraph
from megascale.analysis.explain.instruction import describe, relaid_weights
from megascale.analysis.job import Job
from megascale.model.call_stacks import parse_stack
from megascale.model.collective import Program
from megascale.model.op_catalog import catalog_columns
from megascale.model.op_detail import ProgramDetail
from megascale.model.results.hardware import CaptureFacts
from megascale.model.results.op_explanation import OpExplanation, Place
from megascale.model.scopes import kernel_family
from megascale.model.summary import HostSummary
from megascale.summary.device.detail import HostDetail
from megascale.summary.device.fragment import fragment_module

Row = dict[str, Any]
Key = tuple[str, str | None, str]
_MOST_PLACES = 8
_MOST_LIKE_OPS = 5


def _key(row: Row) -> Key:
    return row["module"], row["program_id"], row["name"]


def _program(row: Row) -> Program:
    return Program(row["module"], row["program_id"])


class OpExplainer:
    def __init__(
        self,
        job: Job,
        ops: Ops,
        ici: pa.Table,
        read_detail: Callable[[HostSummary], HostDetail | InputError],
    ):
        self._job, self._utilization, self._read_detail = job, ops.utilization, read_detail
        self._ici = {_key(row): row for row in ici.to_pylist()}
        self._ops = {_key(row): row for row in ops.table.to_pylist()}
        kinds = {key: row["kind"] for key, row in self._ici.items()} | {
            (c.module, c.program_id, name): c.kind
            for c in job.collectives
            for name in (c.send_op, c.recv_op)
        }
        self.rows = [row | {"collective_kind": kinds.get(key)} for key, row in self._ops.items()]
        self._details: dict[str, HostDetail | InputError] = {}
        self._graphs: dict[tuple[str, Program], Graph] = {}

    def explain(self, match: names.Match, capture: CaptureFacts) -> OpExplanation:
        """Where modules share an op's name, the costliest is explained and the others listed."""
        found = match.rows
        if match.kind != "op":  # a module that runs outside the step may cost more in all
            found = sorted(found, key=lambda row: -(row["per_step_ms"] or 0))
        op = self._ops[_key(found[0])]
        like = [
            r for r in self._ops.values() if all(r[c] == op[c] for c in ("scope_group", "part"))
        ]
        places = sorted(self._places(op), key=lambda place: -place.mean_ms)
        if len(places) > _MOST_PLACES:  # the slowest and the quickest
            places = places[: _MOST_PLACES // 2] + places[-_MOST_PLACES // 2 :]
        group, members = names.as_group(match._replace(rows=found))
        result = OpExplanation(
            capture=capture,
            op=op,
            ici=self._ici.get(_key(op)),
            step_ms=self._job.step.step_ms if self._job.step else None,
            utilization=self._utilization,
            places=places,
            scope_ops=len(like),
            scope_total_ms=sum(row["total_ms"] for row in like),
            like=[row for row in like if row is not op][:_MOST_LIKE_OPS],
            namesakes=[]
            if group
            else [f"{row['program_id'] or row['module']}/{row['name']}" for row in found[1:]],
            also=match.others,
            group=group,
            members=members,
        )
        self._add_detail(result, found if group else [op])
        return result

    def _add_detail(self, result: OpExplanation, rows: list[Row]) -> None:
        op = result.op
        host = next(h for h in self._job.hosts if _key(op) in self._catalog_rows[h.op_catalog])
        if host.host not in self._details:
            self._details[host.host] = self._read_detail(host)
        detail, result.host = self._details[host.host], host.host
        if isinstance(detail, InputError):
            result.missing = f"Its HLO and its call stack could not be read again. {detail}"
            return
        program = _program(op)
        own = detail.programs.get(program, ProgramDetail())
        graph, text = self._graph(host.host, detail, program), own.texts.get(op["name"])
        hlo, stack = (text.hlo, parse_stack(text.stack)) if text else ("", ())
        result.instruction = describe(graph, op["name"], hlo, stack, op)
        if result.group:
            result.weights = relaid_weights(graph, (r for r in rows if _program(r) == program))
        if op["kernel"]:
            family = kernel_family(op["kernel"])
            calls = [
                row for row in rows if row["kernel"] and kernel_family(row["kernel"]) == family
            ]
            traced = (
                detail.programs.get(_program(r), ProgramDetail()).inside.get(r["name"])
                for r in calls
            )
            result.inside = inside.inner_scopes(filter(None, traced))
            result.kernel_wait = inside.kernel_wait(result.inside)
        result.offload = inside.offload(
            own, op["name"], (r for r in self.rows if _program(r) == program)
        )
        is_offload = op["work"] == "sparse_core" or (
            result.ici and result.ici["form"] == "sparsecore"
        )
        if detail.is_fixture:
            result.missing = "A fixture keeps no HLO, no call stacks and nothing inside an op."
        elif is_offload and not result.offload:
            result.missing = "The capture doesn't record what the SparseCores did for it."
        elif not result.instruction:
            result.missing = "The capture has no HLO for it. Give the job's dump with --hlo."

    def _graph(self, host: str, detail: HostDetail, program: Program) -> Graph:
        if (host, program) not in self._graphs:
            if module := detail.module(program):
                self._graphs[host, program] = ModuleGraph(module)
            else:
                texts = detail.programs.get(program, ProgramDetail()).texts
                module = fragment_module(program.module, (text[:2] for text in texts.values()))
                for op in module.computations[module.entry].instructions.values():
                    op.source = (
                        self._ops.get((program.module, program.program_id, op.name), {}).get(
                            "source"
                        )
                        or ""
                    )
                self._graphs[host, program] = TracedGraph(module, texts)
        return self._graphs[host, program]

    @cached_property
    def _catalog_rows(self) -> dict[str, dict[Key, int]]:
        found = {}
        for text in dict.fromkeys(host.op_catalog for host in self._job.hosts):
            found[text] = {key: row for row, key in enumerate(op_keys(catalog_columns(text)))}
        return found

    def _places(self, op: Row) -> Iterator[Place]:
        for host in self._job.hosts:
            for core, count, time_ps in self._on_host(host, _key(op), op["part"] == "ici"):
                if count:
                    yield Place(host.host, core, count, time_ps / count / 1e9)

    def _on_host(self, host: HostSummary, key: Key, is_ici: bool) -> list[tuple[Any, int, int]]:
        """(core, occurrences, time). Only a host's costlier ops are kept for each core."""
        if is_ici:
            place = next((i for i, op in enumerate(host.ici_ops) if op.key == key), None)
            table, time = host.tables["ici"], "total_ps"
        else:
            place = self._catalog_rows[host.op_catalog].get(key)
            table, time = host.tables["core_ops"], "self_ps"
        if place is None:
            return []
        rows = np.flatnonzero(table["op"] == place)
        if not len(rows):
            sums = host.tables["ops"]
            return [(None, int(sums["occurrences"][place]), int(sums["self_ps"][place]))]
        columns = (table[name][rows].tolist() for name in ("core", "occurrences", time))
        return list(zip(*columns, strict=True))
