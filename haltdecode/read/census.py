"""List the processes in a file: the last line of each, and its number in the job.

A process that is killed prints no error, so no keyword leads to it. This list is how we know that
it existed. Only the ends of a file, and the lines around the first timeout in it, are read for it.
"""

import re

from haltdecode.model.events import Process, Record, Source
from haltdecode.read import limits
from haltdecode.read.lines import Lines

_HEAD_BYTES = 1 << 15
_HEAD_LINES, _TAIL_LINES = 16, 8
_MAX_SHAPES = 16
# The ways in which a process states its own number. `jax.process_index()` is left out, since on
# TPUs it follows the wiring and need not be the number that the coordinator knows.
_OWN_NUMBER = re.compile(
    r"\[Gloo\] Rank (\d{1,6}) is connected"
    r"|\b(?:[Ss]tarting|[Ss]tarted|[Ii]nitializ\w+|I am) (?:\w+ )?(?:process|task|rank) (\d{1,6})"
    r"(?: of |/)\d"
    r"|\b(?:process_id|JAX_PROCESS_ID|SLURM_PROCID) ?[=:] ?(\d{1,6})\b"
    r"|Starting JAX distributed service on()"
)
_OWN_NUMBER_HINT = re.compile(rb"Gloo\] |ocess|OCESS_ID|PROCID|task \d|rank \d|ing JAX distributed")
_DIGITS = re.compile(r"\d+")


class Census:
    def __init__(self, source: Source):
        self._processes = source.processes
        self._is_merged = False  # a complaint had a prefix, so the file may be of many processes

    def take(self, lines: Lines, waits: list[Record]) -> None:
        """`waits` are the lines of this block in which a process complains of a peer."""
        block = lines.block
        if block.is_first:
            self._read_head(lines)
        is_first_wait = not self._is_merged and any(wait.host or wait.task for wait in waits)
        self._is_merged |= is_first_wait
        if is_first_wait or (block.is_last and self._is_merged):
            self._read_backwards(lines, block.end, limits.MAX_CENSUS_LINES)
        elif block.is_last:
            self._read_backwards(lines, block.end, _TAIL_LINES)

    def _read_head(self, lines: Lines) -> None:
        data, start = lines.block.data, 0
        for _ in range(_HEAD_LINES):
            if start < len(data):
                for record in lines.records(start):
                    self._note(record)
                start = lines.end(start)
        for hint in _OWN_NUMBER_HINT.finditer(data, start, _HEAD_BYTES):
            for record in lines.records(lines.start(hint.start())):
                self._note(record)

    def _read_backwards(self, lines: Lines, end: int, most_lines: int) -> None:
        for _ in range(most_lines):
            if end <= 0:
                break
            end = lines.start(end - 1)
            for record in lines.records(end):
                self._note(record)

    def _note(self, record: Record) -> None:
        key = (record.host, None if record.host else record.task)
        if not record.text.strip():
            return
        if key not in self._processes and len(self._processes) >= limits.MAX_HOSTS:
            return
        process = self._processes.setdefault(key, Process(record))
        if record.position > process.last.position:
            process.last = record
        if len(process.shapes) < _MAX_SHAPES:
            process.shapes.add(hash(_DIGITS.sub("", record.text[:200])))
        if own := _OWN_NUMBER.search(record.text, 0, 400):
            process.task_ids.add(int(own[own.lastindex or 0] or 0))
