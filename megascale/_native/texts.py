"""Number, search and parse columns of byte strings. See texts.h.

`pyarrow.compute` can do all this, but importing it takes longer than reading a small profile.
"""

import re
from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
import pyarrow as pa
from msgspec import Struct

from megascale._common import arrays
from megascale._common.arrays import MISSING, Array
from megascale._native import c_extension

_INTEGER = rb"-?\d{1,18}"
_REAL = rb"-?(?:\d++\.?\d*+|\.\d++)(?:[eE][-+]?\d{1,2})?"
_LONGEST_REAL = 400
_SEED = hash(__name__) % 2**64  # differs in each process, so no file can be made to collide


class Texts(Struct):
    """Byte strings as stretches of one buffer, so that choosing among them copies no text."""

    data: Any
    starts: Array  # both are contiguous int64
    sizes: Array

    @classmethod
    def of(cls, column: pa.Array) -> "Texts":
        return cls(*arrays.stretches(column))

    @classmethod
    def of_list(cls, texts: Sequence[bytes]) -> "Texts":
        return cls.of(arrays.byte_strings(texts))

    @classmethod
    def of_rows(cls, *columns: Array) -> "Texts":
        """Each row of these int32 columns as a string of bytes, to be numbered as one value."""
        rows, width = len(columns[0]), 4 * len(columns)
        data = np.stack(columns, axis=1, dtype=np.int32)
        return cls(data.tobytes(), np.arange(rows) * width, np.full(rows, width))

    def __len__(self) -> int:
        return len(self.starts)

    def take(self, index: Array) -> "Texts":
        return Texts(self.data, self.starts.take(index), self.sizes.take(index))

    def packed(self) -> pa.Array:
        """A copy, as Arrow's large_binary."""
        return arrays.packed_bytes(self.sizes, arrays.gathered(self.data, self.starts, self.sizes))

    def to_list(self) -> list[bytes]:
        if not self.sizes.any():
            return [b""] * len(self)
        whole = arrays.gathered(self.data, self.starts, self.sizes).tobytes()
        return [whole[a:b] for a, b in pairwise(accumulate(self.sizes.tolist(), initial=0))]

    def containing(self, words: Sequence[bytes]) -> Array:
        """Which hold any of the words."""
        if not (extension := c_extension()):
            return np.array([any(map(text.__contains__, words)) for text in self.to_list()], bool)
        found = np.zeros(len(self), bool)
        for word in words:
            extension.search_texts(self.data, self.starts, self.sizes, found, word)
        return found

    def equal_to(self, word: bytes) -> Array:
        found: Array = self.sizes == len(word)
        if found.any():
            found[found] = self.take(np.flatnonzero(found)).containing([word])
        return found

    def starting_with(self, word: bytes) -> Array:
        return Texts(self.data, self.starts, np.minimum(self.sizes, len(word))).containing([word])

    def without_names(self) -> "Texts":
        """HLO text with every name left out, so that `%copy.1` and `%copy.2` are both `%`."""
        if not (extension := c_extension()):
            return Texts.of_list([re.sub(rb"%[\w.-]+", b"%", text) for text in self.to_list()])
        sizes, out = np.empty(len(self), np.int64), np.empty(self.sizes.sum(), np.uint8)
        extension.drop_names(self.data, self.starts, self.sizes, sizes, out)
        return Texts(out, arrays.running_total(sizes)[:-1], sizes)

    def integers(self) -> Array:
        """MISSING for any text but a whole number of up to 18 digits."""
        out = np.empty(len(self), np.int64)
        if extension := c_extension():
            extension.read_numbers(self.data, self.starts, self.sizes, out, False)
        else:
            is_integer = re.compile(_INTEGER).fullmatch
            out[:] = [int(text) if is_integer(text) else MISSING for text in self.to_list()]
        return out

    def reals(self) -> Array:
        """NaN for any text but a decimal number."""
        out = np.empty(len(self))
        if extension := c_extension():
            extension.read_numbers(self.data, self.starts, self.sizes, out, True)
        else:
            is_real = re.compile(_REAL).fullmatch
            out[:] = [float(text) if is_real(text) else np.nan for text in self.to_list()]
            out[self.sizes > _LONGEST_REAL] = np.nan
        return out


class Dictionary:
    """Gives each distinct text a code: 0 for the first that it sees, and so on."""

    def __init__(self, room: int = 0, room_bytes: int = 0):
        """Room for so many texts and bytes spares it some growing."""
        self._codes: dict[bytes, int] = {}  # the Python twin's hash table
        self._start_again(room, room_bytes)

    def __len__(self) -> int:
        return self._count

    @property
    def texts(self) -> Texts:
        """In the order of their codes."""
        offsets = self._offsets[: self._count + 1]
        return Texts(self._pool, offsets[:-1], offsets[1:] - offsets[:-1])

    def encode(self, texts: Texts) -> Array:
        """Each text's code, as int32."""
        used_bytes = int(self._offsets[self._count])
        count, size = self._count + len(texts), used_bytes + int(texts.sizes.sum())
        if count >= len(self._offsets) or size > len(self._pool):
            known, slack = self.texts, 3 if self._count else 1
            self._start_again(slack * count, max(slack * size, len(self._pool)))
            if len(known):
                self._add(known)
        return self._add(texts)

    def _start_again(self, count: int, size: int) -> None:
        self._count = 0
        self._codes.clear()
        self._slots = np.zeros(2 * count + 1, np.uint32)
        self._offsets = np.empty(count + 1, np.int64)
        self._offsets[0] = 0
        self._pool = np.empty(size + 1, np.uint8)

    def _add(self, texts: Texts) -> Array:
        codes = np.empty(len(texts), np.int32)
        if extension := c_extension():
            table = (self._slots, self._offsets, self._pool, self._count, _SEED)
            self._count = extension.encode_texts(
                texts.data, texts.starts, texts.sizes, codes, *table
            )
            return codes
        codes[:] = [self._codes.setdefault(text, len(self._codes)) for text in texts.to_list()]
        new = texts.take(first_uses(codes, self._count))
        offsets = self._offsets[self._count] + arrays.running_total(new.sizes)
        self._pool[offsets[0] : offsets[-1]] = arrays.gathered(new.data, new.starts, new.sizes)
        self._offsets[self._count : len(self._codes) + 1] = offsets
        self._count = len(self._codes)
        return codes


def first_uses(codes: Array, known: int) -> Array:
    """Of codes from a Dictionary that held `known` texts before: the rows that added one."""
    highest_before = np.maximum.accumulate(np.append(known - 1, codes))[:-1]
    return np.flatnonzero(codes > highest_before)
