"""The few Arrow compute kernels that `analyze` needs.

Importing `pyarrow.compute`, which methods such as `Array.take` also do, builds a wrapper and a
docstring for each of 300 kernels. That is a tenth of start-up, so these call the layer beneath it.
"""

from typing import Any

import pyarrow as pa
from pyarrow import _compute


def take(rows: Any, indices: pa.Array) -> Any:
    """Of an array or a table."""
    return _compute.call_function("take", [rows, indices])


def cast(values: pa.Array, to: pa.DataType) -> pa.Array:
    return _compute.call_function("cast", [values], _compute.CastOptions.safe(to))


def dictionary_encode(values: pa.Array) -> pa.DictionaryArray:
    return _compute.call_function("dictionary_encode", [values])


def sort_indices(values: pa.Array) -> pa.Array:
    return _compute.call_function("sort_indices", [values])


def matches(texts: pa.Array, pattern: str) -> pa.Array:
    options = _compute.MatchSubstringOptions(pattern)
    return _compute.call_function("match_substring_regex", [texts], options)


def replaced(texts: pa.Array, pattern: str, replacement: str) -> pa.Array:
    options = _compute.ReplaceSubstringOptions(pattern, replacement)
    return _compute.call_function("replace_substring_regex", [texts], options)
