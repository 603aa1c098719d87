"""Fatal errors that no signature knows, and the handled errors that look like them."""

import json

import pytest

import haltdecode
from haltdecode.read import blocks
from tests.halts.support import glog, write

TOP = '  File "/app/train.py", line 90, in <module>\n    main()\n'
FRAME = '  File "/app/train.py", line 41, in load\n    return read(path)\n'
LIBRARY = (
    '  File "/usr/lib/python3.11/site-packages/jax/_src/api.py", line 7, in jit\n    raise e\n'
)
HEADER = "Traceback (most recent call last):\n"
UNCAUGHT = f"{HEADER}{TOP}{FRAME}{LIBRARY}KeyError: 'lr'\n"
CAUGHT = f"{HEADER}{FRAME}KeyError: 'lr'\n"
LOGGED = glog("could not load") + CAUGHT
PLACE = {"frame": "/app/train.py:41 in load"}
RAISED = {"exception": "KeyError", "message": "'lr'", **PLACE}
OOM = (
    "XlaRuntimeError: RESOURCE_EXHAUSTED: Error allocating device buffer: Attempting to allocate 2G"
)


def steps(first, last):
    return "".join(
        f"I0915 08:{n // 60 % 60:02}:{n % 60:02}.000000 7 loop.py:9] completed step: {n}, loss: 2.1\n"
        for n in range(first, last)
    )


def fatal(text):
    return "F" + glog(text)[1:]


FATAL = {
    "uncaught": (UNCAUGHT, "job.exception", RAISED),
    "pasted in part": (CAUGHT + "\nAny ideas?\njax 0.6\n", "job.exception", RAISED),
    "after a warning": ("WARNING: cache lookup failed\n" + UNCAUGHT, "job.exception", RAISED),
    "logged, then given up": (LOGGED + "INFO main: shutting down\n", "job.exception", RAISED),
    "retries run out": (LOGGED + "WARNING retrying\n" + LOGGED, "job.exception", RAISED),
    "a tracker's summary": (UNCAUGHT + "wandb: epoch 3\nwandb: step 900\nwandb: Synced successfully\n", "job.exception", RAISED),
    "a last checkpoint": (UNCAUGHT + "INFO Saving checkpoint at step 7\nINFO Saved step 8\n", "job.exception", RAISED),
    "buffered output": (UNCAUGHT.replace(TOP, '  File "<frozen runpy>", line 198, in _run_module_as_main\n') + "step 1\nstep 2\nstep 3\n", "job.exception", RAISED),
    "very deep": (f"{HEADER}{TOP}{FRAME}{LIBRARY * 600}KeyError: 'lr'\n", "job.exception", RAISED),
    "no indentation": (UNCAUGHT.replace("  ", "").replace("main()", "Config.Load"), "job.exception", RAISED),
    "a name of its own": (f"{HEADER}{TOP}{FRAME}Diverged\n", "job.exception", {"exception": "Diverged"}),
    "a message below": (f"{HEADER}{TOP}ValueError: \nshapes differ\n", "job.exception", {"message": "shapes differ"}),
    "chained": (f"{CAUGHT}\nThe above exception was the direct cause of the following exception:\n\n{HEADER}{TOP}ValueError: bad config\n", "job.exception", {"exception": "ValueError", "first_exception": "KeyError: 'lr'"}),
    "JAX's filtered frames": (f"jax.errors.SimplifiedTraceback: For simplicity, JAX has removed its internal frames\n\nThe above exception was the direct cause of the following exception:\n\n{UNCAUGHT}", "job.exception", RAISED),
    "another thread's in between": (f"{HEADER}{TOP}{HEADER}{LIBRARY}OSError: busy\n{FRAME}KeyError: 'lr'\n", "job.exception", RAISED),
    "a group": ("  + Exception Group Traceback (most recent call last):\n" + "".join(f"  | {line}\n" for line in (TOP + FRAME).splitlines()) + "  | ExceptionGroup: 2 failed\n", "job.exception", {"exception": "ExceptionGroup", **PLACE}),
    "rich": ("╭── Traceback (most recent call last) ──╮\n│ /app/train.py:41 in load │\n│ ❱ 41 │ x = Config │\n╰──╯\nKeyError: 'lr'\n", "job.exception", RAISED),
    "IPython": ("KeyError      Traceback (most recent call last)\nCell In[3], line 2\n----> 2 load()\n\nFile /app/train.py:41, in load(path)\n---> 41 c['lr']\n\nKeyError: 'lr'\n", "job.exception", RAISED),
    "an unknown prefix": ("".join(f"<w1> {line}\n<w2> OSError: busy\n" for line in UNCAUGHT.splitlines()), "job.exception", RAISED),
    "an unknown clock": ("".join(f"@{n:03}s {line}\n" for n, line in enumerate(UNCAUGHT.splitlines())), "job.exception", RAISED),
    "mpirun": ("".join(f"[1,3]<stderr>:{line}\n" for line in UNCAUGHT.splitlines()), "job.exception", {"rank": "3", **RAISED}),
    "no-break spaces": (UNCAUGHT.replace(" ", "\xa0"), "job.exception", RAISED),
    "a syntax error": ('  File "/app/a.py", line 3\n    def f(:\n          ^\nSyntaxError: invalid syntax\n', "job.exception", {"exception": "SyntaxError"}),
    "one JSON entry": (json.dumps({"message": "failed", "exc_info": UNCAUGHT}) + "\n{}\n", "job.exception", RAISED),
    "MemoryError": (f"{HEADER}{TOP}MemoryError\n", "job.out_of_memory", {}),
    "Ctrl-C": (f"{HEADER}{TOP}{FRAME}KeyboardInterrupt\n", "job.interrupted", PLACE),
    "a known error gains its frame": (f"{HEADER}{TOP}{FRAME}{OOM}\n", "xla.error_code", PLACE),
    "a status": (glog("Execution failed: DATA_LOSS: corrupted record at 12"), "job.exception", {"status": "DATA_LOSS"}),
    "a check": (fatal("Check failed: n > 0 (0 vs. 0)") + "*** Check failure stack trace: ***\n    @ 0x7f1  absl::log_internal::LogMessage::Flush()\n    @ 0x7f2  xla::Shape::dimensions()\n*** SIGABRT received by PID 8\n", "job.crashed", {"check": "Check failed: n > 0 (0 vs. 0)", "signal": "SIGABRT", "native_frame": "xla::Shape::dimensions()"}),
    "a long fatal message": (fatal("Bad layout") + "  detail\n" * 30 + "*** Check failure stack trace: ***\n" + "x\n" * 20000, "job.crashed", {"message": "Bad layout"}),
    "an old fatal line": ("2024-01-31 10:21:35.025511: F xla/a.cc:17] Bad layout\nAborted (core dumped)\n", "job.crashed", {"location": "xla/a.cc:17", "signal": "SIGABRT"}),
    "faulthandler": ('Fatal Python error: Bus error\n\nThread 0x1 (most recent call first):\n  File "/x.py", line 1 in wait\n\nCurrent thread 0x2 (most recent call first):\n  File "/app/train.py", line 41 in load\n', "job.crashed", {"signal": "SIGBUS", **PLACE}),
    "the shell": ("run.sh: line 4:  812 Segmentation fault      (core dumped) python train.py\n", "job.crashed", {"signal": "SIGSEGV"}),
    "C++": ("terminate called after throwing an instance of 'std::out_of_range'\n  what():  map::at\n", "job.crashed", {"message": "map::at"}),
    "bad_alloc": ("terminate called after throwing an instance of 'std::bad_alloc'\n", "job.out_of_memory", {}),
    "Killed": ("Killed\n", "job.killed", {}),
    "the kernel": ("[  91.100000] Out of memory: Killed process 88 (python3) total-vm:9kB, anon-rss:8kB\n", "job.out_of_memory", {"process": "python3"}),
    "Kubernetes": ("    Last State:     Terminated\n      Reason:       OOMKilled\n      Exit Code:    137\n", "job.out_of_memory", {}),
    "XPK": ("XPK End: Tue\nEXIT_CODE=139\n", "job.crashed", {"signal": "SIGSEGV"}),
    "an exit code": ("command terminated with exit code 3\n", "job.exited", {"exit_code": "3"}),
    "a time limit": ("slurmstepd: error: *** JOB 7 ON n1 CANCELLED AT 2026-01-02T03:04:05 DUE TO TIME LIMIT ***\n", "job.time_limit", {}),
}  # fmt: skip

HANDLED = {
    "logged, then more steps": LOGGED + steps(5, 6),
    "printed at the top, then more steps": UNCAUGHT + steps(5, 8),
    "a warning at the end": "WARNING upload failed\n" + CAUGHT,
    "retried": LOGGED + "INFO upload succeeded\n",
    "routine, and last": LOGGED + steps(5, 9) + LOGGED,
    "in a thread": "Exception in thread Thread-2:\n" + CAUGHT,
    "at exit": "Exception ignored in: <function Pool.__del__>\n" + CAUGHT,
    "JAX's plugin probe": "ERROR:2026-01-30 07:41:46,407:jax._src.xla_bridge:477: Jax plugin configuration error: Exception when calling\n" + CAUGHT,
    "a server goes on": LOGGED + "INFO: GET /health 200\n" * 120,
    "a batch size search": f"{HEADER}{FRAME}{OOM}\n" + steps(5, 7),
    "a retried barrier": "WARNING DEADLINE_EXCEEDED: Barrier timed out. Id: a::0.\n" + steps(5, 8),
    "a retried RPC": glog("UNAVAILABLE: Socket closed") + glog("INTERNAL: stream reset, will retry"),
    "a clean shutdown": glog("Polled an error from coordination service") + glog("CANCELLED: Cancelled by shutdown") + "RPC: /tensorflow.CoordinationService/PollForError\n" + glog("UNAVAILABLE: Failed to send RPC to coordination service."),
    "a pool is closed": "*** SIGTERM received by PID 4811 (TID 4811) on cpu 5 from PID 4700; stack trace: ***\n",
    "no GPU": glog("failed call to cuInit: INTERNAL: CUDA error: Failed call to cuInit: UNKNOWN ERROR (303)"),
    "words alone": "INFO Health check failed: will try later\nKilled 3 idle workers\nF1 score: 0.9\nValError: \nEXIT_CODE=0\ngsutil exited with code 1\n",
    "a bare line, then steps": "AttributeError: 'MessageFactory' object has no attribute 'x'\n" + steps(5, 6),
}  # fmt: skip


@pytest.mark.parametrize("name", FATAL)
def test_a_fatal_error(name):
    text, kind, fields = FATAL[name]
    (finding,) = haltdecode.decode(steps(0, 5) + text).findings
    assert (finding.kind, finding.secondary) == (kind, False)
    assert {field: finding.fields.get(field) for field in fields} == fields


@pytest.mark.parametrize("name", HANDLED)
def test_a_handled_error_is_no_fault(name):
    assert haltdecode.decode(steps(0, 5) + HANDLED[name]).findings == []


def test_the_evidence_is_the_exception_and_then_the_users_frame():
    evidence = haltdecode.decode(UNCAUGHT).root_cause.evidence
    assert [(line.line, line.text) for line in evidence] == [
        (8, "KeyError: 'lr'"),
        (4, 'File "/app/train.py", line 41, in load'),
    ]


def test_an_error_that_was_set_aside_is_still_pointed_to():
    (note,) = haltdecode.decode(LOGGED + steps(5, 9)).notes
    assert note.endswith("text:5: KeyError: 'lr'")


@pytest.mark.parametrize("ending", ["", UNCAUGHT.replace("'lr'", "'last'")])
def test_a_long_log_of_handled_errors_hides_no_fatal_one(ending, monkeypatch, tmp_path):
    monkeypatch.setattr(blocks, "BLOCK_BYTES", 1 << 14)
    text = "".join(LOGGED + steps(n, n + 5) for n in range(0, 3000, 5)) + ending
    (tmp_path / "job.log").write_text(text)
    result = haltdecode.decode(tmp_path / "job.log")
    assert result.problems == []
    found = [(f.fields["message"], f.evidence[0].line) for f in result.findings]
    assert found == ([("'last'", text.count("\n"))] if ending else [])


def test_a_block_may_end_anywhere_in_a_traceback(monkeypatch):
    monkeypatch.setattr(blocks, "BLOCK_BYTES", 1024)
    chained = f"{CAUGHT}\nDuring handling of the above exception, another exception occurred:\n\n"
    for padding in range(1500, 2050, 23):
        text = "x" * padding + f"\n{chained}{HEADER}{TOP}ValueError: bad\n"
        (finding,) = haltdecode.decode(text).findings
        assert (finding.fields["message"], finding.incidents) == ("bad", 1)


@pytest.mark.parametrize(
    ("output", "is_fault"),
    [(steps(0, 3), True), (steps(0, 300), False), ("Training finished\n", False)],
)
def test_standard_output_shows_whether_an_error_was_survived(output, is_fault, tmp_path):
    write(tmp_path, {"w0.err": LOGGED, "w0.out": output})
    assert bool(haltdecode.decode(tmp_path).findings) == is_fault
