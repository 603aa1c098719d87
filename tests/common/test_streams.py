import bz2
import gzip
import io
import lzma
import random

import pytest
import zstandard
from hypothesis import given, settings
from hypothesis import strategies as st

from megascale._common import limits, streams
from megascale._common.errors import InputError

PACKERS = {
    "gzip": gzip.compress,
    "xz": lambda data: lzma.compress(data, preset=0),
    "zstd": zstandard.ZstdCompressor(write_checksum=True).compress,  # as the zstd command does
    "bzip2": lambda data: bz2.compress(data, 1),
}
TEXT = random.Random(0).randbytes(300_000).hex().encode()
seeded = settings(derandomize=True, deadline=None, max_examples=60, database=None)


def unpack(data):
    """What was read, and the kind of the error that ended it."""
    parts = []
    try:
        parts.extend(streams.chunks_of(streams.decompressed(io.BytesIO(data), "f"), 100_000))
    except InputError as error:
        return b"".join(parts), error.kind
    return b"".join(parts), None


@pytest.mark.parametrize("form", PACKERS)
def test_reads_every_member(form):
    pack = PACKERS[form]
    data = pack(TEXT) + pack(b"") + pack(b"x" * 3_000_000) + bytes(8)
    assert streams.compression(data) == form
    assert unpack(data) == (TEXT + b"x" * 3_000_000, None)


@pytest.mark.parametrize("form", PACKERS)
def test_a_cut_stream_gives_what_it_has_and_then_fails(form):
    cut = PACKERS[form](TEXT)[:200_000]
    data, kind = unpack(cut)
    assert kind == "truncated_file"
    assert len(data) > 200_000
    assert TEXT.startswith(data)
    with pytest.raises(InputError):
        streams.decompressed(io.BytesIO(cut), "f").read()


@pytest.mark.parametrize("form", ["gzip", "xz", "zstd"])
def test_a_bomb_is_refused_but_real_data_of_that_size_is_not(form, monkeypatch):
    monkeypatch.setattr(limits, "FREE_EXPANSION_BYTES", 100_000)
    assert unpack(PACKERS[form](bytes(20_000_000)))[1] == "over_limit"
    assert unpack(PACKERS[form](TEXT)) == (TEXT, None)


def test_nesting_is_limited():
    data = b"text"
    for _ in range(limits.MAX_NESTING):
        data = gzip.compress(data)
    assert unpack(data) == (b"text", None)
    assert unpack(gzip.compress(data)) == (b"", "over_limit")


def test_a_plain_file_comes_back_as_it_is():
    plain = io.BytesIO(b"BZh is a fine way to start a line")
    assert streams.decompressed(plain, "f") is plain
    assert plain.tell() == 0


def test_a_pipe_can_be_peeked_and_read_by_line():
    head, stream = streams.peek(streams.from_chunks(iter([b"a", b"b\nc", b"d\n"])), 4)
    assert (head, list(stream)) == (b"ab\nc", [b"ab\n", b"cd\n"])


@pytest.mark.parametrize(
    ("head", "kind"),
    [
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:0", "lfs_pointer"),
        (b"\n<!DOCTYPE html><html>", "html_page"),
        (b"<?xml version='1.0'?><Error><Code>AccessDenied</Code>", "html_page"),
        (b"<?xml version='1.0'?><nvidia_smi_log>", None),
    ],
)
def test_foreign_files(head, kind):
    assert getattr(streams.foreign(head, "f"), "kind", None) == kind


@seeded
@given(
    st.sampled_from(list(PACKERS)), st.binary(max_size=300), st.integers(10), st.integers(1, 255)
)
def test_damage_is_an_input_error_or_harmless(form, content, at, flip):
    data = bytearray(PACKERS[form](b"text" + content))
    data[10 + at % (len(data) - 10)] ^= flip
    result, kind = unpack(bytes(data))
    if kind is None:
        assert result == b"text" + content
    else:
        assert kind in ("damaged_file", "truncated_file")


@pytest.mark.parametrize("form", PACKERS)
def test_a_later_member_is_never_dropped_in_silence(form):
    first, second = PACKERS[form](b"one"), PACKERS[form](b"two")
    assert unpack(first + bytes(8) + second) == (b"onetwo", None)
    assert unpack(first + b"?" + second[1:]) == (b"one", "damaged_file")


@pytest.mark.parametrize("form", ["xz", "zstd"])
def test_a_header_cannot_ask_for_any_amount_of_memory(form, monkeypatch):
    data = PACKERS[form](TEXT)
    monkeypatch.setattr(limits, "MAX_WINDOW_BYTES", 1 << 16)
    assert unpack(data) == (b"", "damaged_file")
