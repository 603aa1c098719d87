"""Name what is wrong with a file that gives no trace."""

from pathlib import PurePath
from typing import Any

from megascale._common.errors import InputError
from megascale.model.problems import Problem

COPY_AGAIN = "Copy or download it again, as binary."
GIVE_PROFILE = "Give the folder that jax.profiler wrote, or the *.xplane.pb files in it."


def empty(file: str) -> InputError:
    if ".json" in PurePath(file).suffixes:
        remedy = "The command that wrote it may have failed: run that again."
        return InputError(file, "the file is empty", remedy, "empty_file")
    cause = "the file is empty, which is what JAX leaves when a profile passes 2 GB"
    remedy = "Use the *.trace.json.gz from the same run, or profile fewer steps."
    return InputError(file, cause, remedy, "empty_file")


def cut_short(file: str) -> Problem:
    message = f"The file is cut short, so only its whole planes were read. {COPY_AGAIN}"
    return Problem("truncated_file", file, message)


def unusable(file: str, data: Any, cut: bool = False) -> InputError:
    """Explain why `data` can't be read as an XSpace, the message that an xplane file holds."""
    sample = bytes(data[: 1 << 20])
    head = sample[:512].replace(b"\0", b"")  # UTF-16 puts zeros between the letters
    if b"HloModule" in head:
        return InputError(
            file, "this is HLO, not a profile", "Use `megascale hlo`.", "not_a_profile"
        )
    marks = (b"/host:", b"/device:", b"Task Env")
    if not any(mark in head for mark in marks) or b"\x12" not in head:
        return InputError(file, "this is not a profile", GIVE_PROFILE, "not_a_profile")
    if _is_mangled(sample):
        cause = "this binary file was changed by a text conversion (line ends or encoding)"
        remedy = f"{COPY_AGAIN} In Git, add `*.pb binary` to .gitattributes."
        return InputError(file, cause, remedy, "mangled_file")
    if cut:
        cause = "the file is cut short before the end of its first plane"
        return InputError(file, cause, COPY_AGAIN, "truncated_file")
    return InputError(file, "this xplane file is damaged", COPY_AGAIN, "damaged_file")


def _is_mangled(sample: bytes) -> bool:
    """Whether a text conversion changed the file. A real one starts with \\n and is not UTF-8."""
    if sample.startswith((b"\r\n", b"\xff\xfe", b"\xfe\xff", b"\xef\xbb\xbf")):
        return True
    all_text = len(sample) > 4096 and sample.count("\ufffd".encode()) == 0 and _is_utf8(sample)
    no_carriage_return = len(sample) > 65536 and b"\r" not in sample
    return sample.count("\ufffd".encode()) > 8 or all_text or no_carriage_return


def _is_utf8(sample: bytes) -> bool:
    return sample.decode(errors="replace").count("\ufffd") <= 1  # the sample may split the last
