"""Find the fatal errors that have no signature, by their shape, and judge if each was survived."""

import re
from collections import Counter, defaultdict, deque
from collections.abc import Iterator
from itertools import islice

from haltdecode.match import crashes, tracebacks
from haltdecode.match.aftermath import aftermath, run_up
from haltdecode.match.tracebacks import Raised
from haltdecode.model.events import Event, Fate, Position, Record, Source, Stream
from haltdecode.read import limits
from haltdecode.read.lines import Lines

SHAPE_KEYWORDS = (
    *("(most recent call last)", "RayTaskError", "RuntimeError: ", "Fatal Python error"),
    *("Check failed: ", "Check failure stack", "*** SIG", "terminate called", "(core dumped)"),
    *("Segmentation fault", "' failed.", "LLVM ERROR", "double free or", " Killed  "),
)
# These are too common or too short to scan a whole log for, so only its end is searched.
_ENDING = re.compile(
    rb"(?:Error|Exception): |F\d{4} \d\d:|: F \S+:\d+\]|\(\): |Bus error|Illegal inst|Killed|"
    + crashes.FATAL_STATUS.encode()
)
_ENDING_BYTES = 1 << 15
_FATAL_LINE_ABOVE = 100  # how many lines a fatal message may have before its stack trace
_FIELD_CHARS = 400
# For each process: the errors that are parsed in one block, and the errors that are kept.
_MAX_PARSED, _MAX_KEPT, _MAX_OUTLIVED = 200, 64, 8
_MAX_FALSE_ALARMS = 4096


class Shapes:
    """The errors of one file."""

    def __init__(self, source: Source):
        self._source = source
        self._kept: dict[Stream, list[Event]] = defaultdict(list)
        self._outlived: dict[Stream, deque[Event]] = defaultdict(
            lambda: deque(maxlen=_MAX_OUTLIVED)
        )
        self._read: dict[Stream, deque[tuple[Position, Position]]] = defaultdict(
            lambda: deque(maxlen=_MAX_PARSED)
        )
        self._false_alarms: set[bytes] = set()
        self._survivals: Counter[bytes] = Counter()  # by the frame that caught the exception
        self._messages: list[Record] = []  # of the errors in the latest block

    def events(self) -> list[Event]:
        return [e for kept in (self._kept, self._outlived) for own in kept.values() for e in own]

    def find(self, lines: Lines, hits: list[int]) -> list[int]:
        """Returns where in the block each error's message is, for the signatures to look at too."""
        self._messages = []
        by_stream: dict[Stream, list[Record]] = defaultdict(list)
        for start in sorted({lines.start(at) for at in (*hits, *_ending_hits(lines))}):
            shape = lines.shape(start)
            if shape in self._false_alarms or self._is_routine(lines, start):
                continue
            records = [record for record in lines.records(start) if _may_start_error(record)]
            if b"RayTaskError" in lines.raw(
                start
            ):  # its prefix names the actor, whose frames follow
                records = records or [r for r in lines.records(start) if r.host][:1]
            if not records and len(self._false_alarms) < _MAX_FALSE_ALARMS:
                self._false_alarms.add(shape)
            for record in records:
                by_stream[record.stream].append(record)
        for stream, records in by_stream.items():
            if stream not in self._read and len(self._read) >= limits.MAX_HOSTS:
                continue
            records.sort(key=lambda record: record.position)
            for record in _worth_parsing(lines, records):
                self._parse(lines, record)
        starts = map(lines.start_of, self._messages)
        return [start for start in starts if lines.block.start <= start < lines.block.end]

    def keep_if_outlived(self, lines: Lines, event: Event) -> bool:
        """Take over a signature's event if its process caught the error and went on."""
        record = event.wrapper
        is_outlived = any(
            handled.wrapper.position <= record.position <= handled.until
            for handled in self._outlived.get(record.stream, ())
        )
        if record.level != "F" and (is_outlived or aftermath(lines.later(record)).is_back_at_work):
            event.fate = "outlived"
            self._outlived[record.stream].append(event)
        return event.fate == "outlived"

    def _is_routine(self, lines: Lines, start: int) -> bool:
        """Whether the process has often survived a traceback that starts as this one does."""
        if not self._survivals or lines.block.is_last:
            return False
        return self._survivals[lines.shape(lines.end(start))] >= _MAX_OUTLIVED

    def _parse(self, lines: Lines, record: Record) -> None:
        if "Check failure stack" in record.text:
            above = islice(lines.earlier(record), _FATAL_LINE_ABOVE)
            record = next((line for line in above if line.level == "F"), record)
        read = self._read[record.stream]
        if any(start <= record.position <= end for start, end in read):
            return
        if not (event := self._error(lines, record)):
            return
        read.append((record.position, event.until))
        if event.fate == "outlived":
            self._outlived[record.stream].append(event)
            top = lines.end(lines.start_of(record))
            is_caught = event.entry == "job:exception" and b"  File " in lines.raw(top)
            if is_caught and len(self._survivals) < _MAX_FALSE_ALARMS:
                self._survivals[lines.shape(top)] += 1
            return
        event.since, event.time_before = run_up(lines.earlier(record))
        kept = self._kept[record.stream]
        if len(kept) >= _MAX_KEPT:  # the first errors and the last are the ones that matter
            del kept[_MAX_KEPT // 2]
        kept.append(event)

    def _error(self, lines: Lines, record: Record) -> Event | None:
        if (fields := crashes.crash(record)) is not None:
            more, quoted = crashes.details(lines.later(record))
            after = aftermath(lines.later(record))
            fate: Fate = "outlived" if after.is_back_at_work else "fatal"
            event = self._event("job:crash", more | fields, record, [record, *quoted], fate)
            if "signal" not in fields:
                event.until = crashes.end_of_message(record, lines.later(record)).position
            return event
        if bare := tracebacks.bare_exception(record):
            tracebacks.read_message(bare, lines.later(record))
            return self._exception(lines, record, [bare])
        if fields := crashes.status_error(record):
            after = aftermath(lines.later(record))
            is_last = not after.steps and not after.info_lines and after.other_lines < 3
            if is_last and not after.says_recovered:
                fate = "unclear" if after.has_another_error else "fatal"
                return self._event("job:status", fields, record, [record], fate)
            return None
        if raised := tracebacks.read(record, lines.later(record)):
            return self._exception(lines, record, raised)
        return None

    def _exception(self, lines: Lines, start: Record, raised: list[Raised]) -> Event:
        last = raised[-1]
        above = (line for line in islice(lines.earlier(start), 2) if line.text.strip())
        lead = next(above, None)
        fate = tracebacks.fate(raised, lead, aftermath(lines.later(last.records[0])))
        fields = {"exception": last.type, "message": last.message}
        quoted = [last.records[0]]
        if not last.message:  # it starts on the next line
            quoted += [line for line in last.records[1:3] if line.text.strip()][:1]
            fields["message"] = quoted[-1].text if len(quoted) > 1 else ""
        if frame := tracebacks.user_frame(raised):
            fields["frame"] = str(frame)
            quoted.append(frame.record)
        # JAX chains an exception to a copy of itself that has other frames.
        causes = [one for one in raised[:-1] if not _is_copy(one, last)]
        if causes:
            fields["first_exception"] = str(causes[0])
            quoted.append(causes[0].records[0])
        entry = "job:uncaught" if tracebacks.is_uncaught(raised) else "job:exception"
        event = self._event(entry, fields, start, quoted, fate)
        event.until = last.records[-1].position
        return event

    def _event(
        self, entry: str, fields: dict[str, str], start: Record, quoted: list[Record], fate: Fate
    ) -> Event:
        fields = {
            name: " ".join(text.split())[:_FIELD_CHARS] for name, text in fields.items() if text
        }
        if rank := start.rank or start.task:
            fields["rank"] = rank
        if fate != "outlived":
            self._messages.append(quoted[0])
        wrapper = start.without_text()
        evidence = [self._source.quote(record) for record in quoted]
        time = start.time
        return Event(
            entry,
            fields,
            evidence,
            self._source,
            wrapper,
            time,
            time,
            1,
            (),
            fate,
            until=start.position,
        )


def _is_copy(cause: Raised, last: Raised) -> bool:
    is_of_jax = cause.type.endswith(("UnfilteredStackTrace", "JaxStackTraceBeforeTransformation"))
    return is_of_jax or cause.message == last.message


def _may_start_error(record: Record) -> bool:
    return bool(
        tracebacks.HEADER.search(record.text)
        or "Check failure stack" in record.text
        or tracebacks.bare_exception(record)
        or crashes.crash(record) is not None
        or crashes.status_error(record)
    )


def _ending_hits(lines: Lines) -> Iterator[int]:
    block = lines.block
    if block.is_first and lines.is_newest_first:
        yield from (hit.start() for hit in _ENDING.finditer(block.data, 0, 8 * _ENDING_BYTES))
    if block.is_last:
        start = max(0, block.end - _ENDING_BYTES)
        yield from (hit.start() for hit in _ENDING.finditer(block.data, start))


def _worth_parsing(lines: Lines, records: list[Record]) -> list[Record]:
    """Of one process's errors in a block. A healthy job may log thousands that it survives."""
    if len(records) > _MAX_OUTLIVED and aftermath(lines.later(records[-1])).is_back_at_work:
        return records[-2:]
    if len(records) > _MAX_PARSED:
        return records[: _MAX_PARSED // 4] + records[-_MAX_PARSED // 2 :]
    return records
