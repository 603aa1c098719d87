"""Find keywords in bytes, in any case, at about the speed of reading them."""

import re
import threading
from collections.abc import Sequence
from functools import cached_property
from typing import Any

_SLICE_BYTES = 1 << 13
_SMALL_BYTES = 1 << 17  # below this, loading a library costs more than it saves
# Given only long keywords, Hyperscan looks at every fourth byte, and then has to rule out so many
# near misses in English text that it is almost twice as slow. One short literal stops that.
_SHORT_LITERAL = b"\x01\x02\x03\x04"

Hit = tuple[int, int]  # the offset of a keyword's last byte, and the keyword's index


class Scanner:
    """Hyperscan where it is installed, else Arrow's RE2. Several threads may use it at once."""

    def __init__(self, keywords: Sequence[str]):
        self.keywords = [keyword.lower().encode() for keyword in keywords]
        self.longest = max(map(len, self.keywords))
        self._scanned = 0
        self._thread = threading.local()

    def find(self, data: bytes) -> list[Hit]:
        self._scanned += len(data)
        if self._scanned < _SMALL_BYTES or self._database is None:
            return self._find_without_hyperscan(data)
        if not hasattr(self._thread, "scratch"):
            self._thread.scratch = self._database.scratch.clone()
        hits: list[Hit] = []
        self._database.scan(
            data,
            lambda index, _, end, *__: hits.append((end - 1, index)),
            scratch=self._thread.scratch,
        )
        return [hit for hit in hits if hit[1] < len(self.keywords)]

    @cached_property
    def _database(self) -> Any:
        try:
            import hyperscan
        except ImportError:
            return None
        database = hyperscan.Database()
        try:
            database.compile(
                expressions=[*self.keywords, _SHORT_LITERAL],
                ids=[*range(len(self.keywords)), len(self.keywords)],
                flags=hyperscan.HS_FLAG_CASELESS,
                literal=True,
            )
        except hyperscan.error:  # a processor without the instructions that it needs
            return None
        return database

    def _find_without_hyperscan(self, data: bytes) -> list[Hit]:
        slices = [(0, data)]
        if len(data) > _SMALL_BYTES:
            import pyarrow
            import pyarrow.compute

            starts = range(0, len(data), _SLICE_BYTES)
            pieces = [data[at : at + _SLICE_BYTES + self.longest] for at in starts]
            pattern = b"|".join(map(re.escape, self.keywords)).decode()
            found = pyarrow.compute.match_substring_regex(
                pyarrow.array(pieces, pyarrow.binary()), pattern, ignore_case=True
            ).to_pylist()
            slices = [
                (at, piece) for at, piece, hit in zip(starts, pieces, found, strict=True) if hit
            ]
        hits = set()
        for start, piece in slices:
            lowered = piece.lower()
            for index, keyword in enumerate(self.keywords):
                at = -1
                while (at := lowered.find(keyword, at + 1)) >= 0:
                    hits.add((start + at + len(keyword) - 1, index))
        return sorted(hits)


def count_lines(data: bytes, is_large_file: bool) -> int:
    """`bytes.count` takes longer than the whole keyword scan; NumPy is ten times as fast."""
    if not is_large_file:
        return data.count(b"\n")
    import numpy

    return int(numpy.count_nonzero(numpy.frombuffer(data, numpy.uint8) == 10))
