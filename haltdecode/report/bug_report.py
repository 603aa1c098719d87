"""A draft of an XLA bug, with host names, addresses and user paths masked."""

import os
import re

from haltdecode.match import catalog
from haltdecode.model.findings import Finding
from haltdecode.model.outcome import Outcome
from haltdecode.report.documents import fenced
from megascale._common.errors import InputError
from megascale._common.output import write_text
from megascale._common.text import count

HEADING = "# TPU core halt"
_SCENARIOS = ("2", "unclassified")
_HOST_FIELDS = ("physical_location", "culprit_workers", "worker", "reporting_chips")
_KEPT_URLS = ("https://openxla.org/",)
_MASKS = (
    (r"[\w.+-]{1,64}@[\w-]+(?:\.[\w-]+)*", "<email>"),
    (r"(?:[A-Za-z]:\\|\\\\)(?:[^\\\"'\n]{1,200}\\)+", "<path>/"),
    # The file's own name stays, unless it is a home folder's.
    (r"(?:/home|/Users)/[^\s/\"']+(?![^\s\"'),;])", "<path>"),
    (
        r"(?<![\w.*/<>-])(?!/dev/|/job:|/tmp/tpu_logs)(?:~\w*|\.{1,2})?/"
        r"(?:[^/\"'\n:*]{1,200}/(?=[^/\"'\n]*[\"'])|[^\s/\"'*]{1,200}/)+",
        "<path>/",
    ),
    (r"(?<![\w.])\d{1,3}(?:\.\d{1,3}){3}(?!\.?\d)", "<address>"),
    (
        r"(?<![\w:])(?=[0-9a-f:]*::|(?:[0-9a-f]{1,4}:){5})[0-9a-f]{0,4}"
        r"(?::[0-9a-f]{0,4}){2,7}(?![\w:])",
        "<address>",
    ),
    (r"\b(?:gke-|t1v-n-)[\w-]+|\btpu\d+(?=:pe)|(?<=location: )[\w.-]+(?=:pe)", "<host>"),
    (r"\b[\w-]+(?:\.[\w-]+)*\.(?:internal|local|svc|corp|lan|com|net|io)\b(?![.(]\w)", "<host>"),
    (r"\b[a-z][\w-]*(?:\.[\w-]+)+(?<!\.py)(?<!\.cc)(?<!\.h)(?=:\d{4,5}\b)", "<host>"),
)


class _Masker:
    """Hosts get numbers, so that the report still shows which lines came from the same one."""

    def __init__(self, result: Outcome):
        names = [finding.host for finding in result.findings] + [host.name for host in result.hosts]
        for finding in result.findings:
            names += filter(None, [finding.machine])
            for field in _HOST_FIELDS:
                names += re.findall(
                    r"(?<![\w.-])(?!pe\d)[A-Za-z][\w.-]+", finding.fields.get(field, "")
                )
        self.aliases = {name: f"host-{n}" for n, name in enumerate(dict.fromkeys(names), 1)}
        # A file called core.log or 0.log names no host, and its name is a word of the message.
        words = set(re.findall(r"[a-z]+", " ".join(catalog.built_in().keywords)))
        plain = {name for name in self.aliases if name.lower() in words or name.isdecimal()}
        secret = sorted(self.aliases.keys() - plain, key=len, reverse=True)
        self._names = re.compile(
            rf"(?<![^\W_])(?:{'|'.join(map(re.escape, secret)) or '(?!)'})(?![^\W_])"
        )

    def __call__(self, text: str) -> str:
        parts = re.split(r"(\b[a-z][a-z0-9]{1,9}://[^\s\"')]+)", text)
        for at, part in enumerate(parts):
            if at % 2:
                parts[at] = part if part.startswith(_KEPT_URLS) else "<url>"
                continue
            for pattern, mask in _MASKS:
                part = re.sub(pattern, mask, part, flags=re.IGNORECASE)
            parts[at] = self._names.sub(lambda match: self.aliases[match[0]], part)
        return "".join(parts)


def refuse_overwrite(file: str) -> None:
    """`--bug-report job.log` is an easy slip, so only an earlier draft may be replaced."""
    if os.path.isfile(file) and os.path.getsize(file):
        with open(file, "rb") as old:
            if old.read(len(HEADING)) != HEADING.encode():
                remedy = "Put the logs first: haltdecode PATH --bug-report FILE."
                raise InputError(file, "--bug-report would replace this file", remedy, "bad_output")


def write(result: Outcome, file: str) -> str:
    """Write the draft if there is a bug to report. Return what to tell the user."""
    if halt := subject(result):
        write_text(file, draft(result, halt))
        return f"wrote {file}. Read it over before you file it."
    return "no bug report written: it is for scenario 2 and unclassified halts."


def subject(result: Outcome) -> Finding | None:
    """The halt to report. A follow-on error of something else is not XLA's bug."""
    fitting = [finding for finding in result.findings if finding.scenario in _SCENARIOS]
    return next((f for f in fitting if not f.secondary or f is result.root_cause), None)


def draft(result: Outcome, halt: Finding) -> str:
    mask = _Masker(result)
    hosts = {finding.host for finding in result.findings if finding.title == halt.title}
    others = dict.fromkeys(
        f"{f.title} ({f.kind})" for f in result.findings if f.title != halt.title
    )
    fields = [f"{name}: {mask(value)}" for name, value in halt.fields.items()]
    parts = [
        f"{HEADING} (E0200, scenario {halt.scenario}): {halt.title}\n",
        "<!-- File at https://github.com/openxla/xla/issues. Host names, addresses and paths are "
        "masked by pattern: read it over first. -->\n",
        f"Seen on {count(len(hosts), 'host')} of the {len(result.hosts):,} whose logs were read; "
        f"{count(halt.incidents, 'time')} on {mask.aliases[halt.host]}.\n",
        "## Log\n",
        fenced([mask(line.text) for line in halt.evidence]),
        *(["## Fields\n", fenced(fields)] if fields else []),
        *(["## Other errors in the same logs\n", fenced(list(others))] if others else []),
        "## To add before filing\n",
        "- [ ] The versions of jax, jaxlib and libtpu: `python -c 'import jax; "
        "jax.print_environment_info()'`\n"
        "- [ ] The TPU type and topology, XLA_FLAGS and LIBTPU_INIT_ARGS\n"
        "- [ ] An HLO dump, from a run with `XLA_FLAGS=--xla_dump_to=DIR`\n"
        "- [ ] /tmp/tpu_logs from the host that halted\n"
        "- [ ] Whether the program has Pallas or Mosaic kernels, and the last version that "
        "worked\n",
    ]
    return "\n".join(parts)
