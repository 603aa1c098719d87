"""A core's runs of modules, and which program each of its ops belongs to."""

from collections import defaultdict
from itertools import count

import numpy as np

from megascale._common.arrays import MISSING, Array
from megascale._native.scan import signed
from megascale.model.collective import Program
from megascale.read.trace import MODULES_LINE, SHRUNK_RUN_STAT, Events, Plane
from megascale.summary.device.modules import RUN_NAME, Modules

_UNKNOWN_PROGRAM = Program("?", None)


def read_runs(plane: Plane) -> tuple[list[Program], Events]:
    """The programs that ran, and their runs in order. A run's `row` is its program's place."""
    runs = plane.events(MODULES_LINE, stats=[SHRUNK_RUN_STAT, "run_id", "_c", "_ct"]).in_order()
    rows, place = np.unique(runs.row, return_inverse=True)
    found = []
    for name in plane.metadata["name"].take(rows).strings():
        match = RUN_NAME.fullmatch(name)
        found.append(
            Program(match[1], str(int(match[2]) % 2**64)) if match else Program(name, None)
        )
    codes = {program: code for code, program in enumerate(dict.fromkeys(found))}
    runs.row = np.array([codes[program] for program in found], np.int64)[place]
    return list(codes), runs


class OpNumbers:
    """Gives a number to each distinct op of a core.

    In an xplane an op states its program, and its number is its metadata row. In a JSON trace it
    doesn't, and two programs may hold ops of the same text. There an op belongs to the program that
    was running, and each pair of a row and a program gets a number after the last row.
    """

    def __init__(self, plane: Plane, programs: list[Program], runs: Events, modules: Modules):
        self._ids = plane.metadata["program_id"].integers()
        self.has_program = self._ids != MISSING
        self._lacks_program = ~self.has_program
        self._run_starts = runs.start_ps
        self._run_programs = np.append(runs.row[:1] if len(runs) else 0, runs.row)
        self._programs = programs or [_UNKNOWN_PROGRAM]
        self._by_id = {signed(int(p.program_id)): p for p in programs if p.program_id}
        self._module_names = modules.names
        self._pairs: dict[int, int] = defaultdict(count(len(self._ids)).__next__)

    def __len__(self) -> int:
        return len(self._ids) + len(self._pairs)

    def of(self, events: Events) -> Array:
        """The op number of each event."""
        others = np.flatnonzero(self._lacks_program.take(events.row))
        if not len(others):
            return events.row
        run = np.searchsorted(self._run_starts, events.start_ps[others], side="right")
        pairs = events.row[others].astype(np.int64) * len(self._programs) + self._run_programs[run]
        distinct, place = np.unique(pairs, return_inverse=True)
        added = list(map(self._pairs.__getitem__, distinct.tolist()))
        numbers = events.row.copy()
        numbers[others] = np.array(added)[place]
        return numbers

    def rows(self) -> Array:
        """Each op's metadata row."""
        pair_rows = np.array([*self._pairs], np.int64) // len(self._programs)
        return np.append(np.arange(len(self._ids)), pair_rows)

    def describe(self, numbers: Array) -> tuple[Array, list[Program], Array]:
        """For these op numbers: their metadata rows, a list of programs, and their places in it."""
        pair_codes = np.array([*self._pairs], np.int64) % len(self._programs)
        ids, id_codes = np.unique(self._ids, return_inverse=True)
        codes = np.append(id_codes + len(self._programs), pair_codes)[numbers]
        return self.rows()[numbers], [*self._programs, *map(self._named, ids.tolist())], codes

    def _named(self, program_id: int) -> Program:
        unsigned = program_id % 2**64
        unseen = Program(self._module_names.get(unsigned, "?"), str(unsigned))
        return self._by_id.get(program_id, unseen)
