"""Read what a process printed around an error, to tell whether the error ended it."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import islice

from haltdecode.model.clock import Time, gap_s
from haltdecode.model.events import Position, Record

_MAX_LINES = 300
_START: Position = (-(1 << 62), 0)  # before every line of a file
# Output that was buffered comes out all at once at exit. Real steps take longer than this.
_SHORTEST_STEP_S = 0.05
_UNTIMED_STEPS = 10
# A process that shuts down after an error logs less than this, and for less long.
_MANY_INFO_LINES, _LONG_AFTER_S = 100, 600

_STEP = re.compile(
    r"(?<![a-z])(?:step|iter(?:ation)?|epoch|batch)['\"]?[ :=#\[]{0,3}(\d+)"
    r"|(\d+)/\d+ \[.*(?:it/s|s/it)",  # tqdm
    re.IGNORECASE,
)
# A line about a step is no progress if it is part of an error, or of the clean-up after one.
_NOT_PROGRESS = re.compile(
    r"^\s+File |^\s*@|^wandb|checkpoint|sav(?:e|ing)|error\b[^\n]{0,3}:|fail|barrier|hlo|op_name",
    re.IGNORECASE,
)
_LEVEL_WORD = re.compile(r"\b(INFO|DEBUG|WARN(?:ING)?|ERROR|CRITICAL|FATAL)\b")
_FINISHED = re.compile(
    r"(?:training|run|job) (?:is )?(?:finished|complete)|(?:finished|completed?) training"
    r"|^done\b|exit[_ ]?(?:code|status)[ =:]+0\b",
    re.IGNORECASE,
)
_RECOVERY = re.compile(
    r"retry(?:ing)?\b|succe(?:ss|eded)|recovered|continuing|falling back|skipping|ignoring"
    rf"|reconnect|resum(?:ed|ing)|{_FINISHED.pattern}",
    re.IGNORECASE,
)
_GIVING_UP = re.compile(
    r"giving up|exiting|abort|terminating|shutting down|exit[_ ]?(?:code|status)[ =:]+-?[1-9]",
    re.IGNORECASE,
)
_ANOTHER_ERROR = re.compile(r"Traceback \(most|Fatal Python error|SIG[A-Z]{3,4}\b")


def level(record: Record) -> str:
    """I, W, E or F, from the line's prefix or from a word near its start. Empty if it has none."""
    if record.level:
        return record.level
    word = _LEVEL_WORD.search(record.text, 0, 80)
    return {"D": "I", "C": "F"}.get(word[1][0], word[1][0]) if word else ""


def step_of(record: Record) -> str | None:
    """The number of the step that this line reports, if it is a line of progress."""
    step = _STEP.search(record.text, 0, 400)
    if not step or _NOT_PROGRESS.search(record.text, 0, 400) or level(record) in ("E", "F"):
        return None
    return step[1] or step[2]


def says_finished(record: Record) -> bool:
    return bool(_FINISHED.search(record.text, 0, 400))


@dataclass
class Aftermath:
    """A summary of the lines that one process printed after an error."""

    steps: set[str] = field(default_factory=set)
    is_back_at_work: bool = False  # beyond doubt
    info_lines: int = 0
    other_lines: int = 0
    says_recovered: bool = False
    says_giving_up: bool = False
    has_another_error: bool = False


def aftermath(later: Iterable[Record]) -> Aftermath:
    after = Aftermath()
    first_step: Time | None = None
    first_info: Time | None = None
    for record in islice(later, _MAX_LINES):
        text, severity = record.text[:400], level(record)
        if step := step_of(record):
            first_step = first_step or record.time
            after.steps.add(step)
            took_s = gap_s(first_step, record.time) or 0
            if len(after.steps) >= (2 if took_s >= _SHORTEST_STEP_S else _UNTIMED_STEPS):
                after.is_back_at_work = True
        elif severity == "F" or _ANOTHER_ERROR.search(text):
            after.has_another_error = True
        elif severity == "I":
            first_info = first_info or record.time
            after.info_lines += 1
            took_s = gap_s(first_info, record.time) or 0
            if after.info_lines >= _MANY_INFO_LINES or took_s > _LONG_AFTER_S:
                after.is_back_at_work = True
        elif text[:1].isalnum() and not text.startswith("wandb"):
            after.other_lines += 1
        if after.is_back_at_work:
            break
        if not after.has_another_error and not text.startswith((" ", "wandb")):
            if _GIVING_UP.search(text):
                after.says_giving_up, after.says_recovered = True, False
            elif _RECOVERY.search(text):
                after.says_giving_up, after.says_recovered = False, True
    return after


def run_up(earlier: Iterable[Record]) -> tuple[Position, Time | None]:
    """Where the process last made progress before an error, and the last time that it printed."""
    time = None
    for distance, record in enumerate(earlier):
        time = time or record.time
        if step_of(record) or distance >= _MAX_LINES:
            return record.position, time
    return _START, time
