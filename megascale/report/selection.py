"""`--filter` and `--sort`, on the rows of a JSON result."""

import operator
import re
from collections.abc import Callable, Sequence
from fnmatch import fnmatchcase
from typing import Any

import pyarrow as pa

from megascale._common.errors import InputError

Row = dict[str, Any]
_SEARCHED = ("name", "module", "transfer_type", "send_op", "recv_op", "scope", "source", "host")
_OPERATORS = {">=": operator.ge, "<=": operator.le, "!=": operator.ne, "==": operator.eq}
_OPERATORS |= {"=": operator.eq, ">": operator.gt, "<": operator.lt}
_CONDITION = re.compile(rf"\s*([a-z_0-9]+)\s*({'|'.join(_OPERATORS)})\s*(.+?)\s*")


def _column(name: str, schema: pa.Schema, flag: str) -> str:
    """The unit may be left off."""
    name = name.replace("-", "_")
    found = next((c for c in schema.names if c in (name, f"{name}_ms", f"{name}_gbps")), None)
    if not found:
        raise InputError(
            flag, f"{name} is not a column", f"Use one of: {', '.join(schema.names)}.", "bad_option"
        )
    return found


def _test(text: str, schema: pa.Schema) -> Callable[[Row], bool]:
    if match := _CONDITION.fullmatch(text):
        column, compare = _column(match[1], schema, "--filter"), _OPERATORS[match[2]]
        is_text = schema.field(column).type == pa.string()
        try:
            wanted: Any = (
                match[3].lower() if is_text else {"true": 1, "false": 0}.get(match[3].lower())
            )
            wanted = float(match[3]) if wanted is None else wanted
        except ValueError:
            raise InputError(
                "--filter", f"{column} is not text, as {match[3]} is", "", "bad_option"
            ) from None
        return lambda row: (
            row[column] is not None
            and compare(row[column].lower() if is_text else row[column], wanted)
        )
    wanted = text.lower()

    def holds(row: Row) -> bool:
        values = (str(row[key]).lower() for key in _SEARCHED if row.get(key))
        return any(wanted in value or fnmatchcase(value, wanted) for value in values)

    return holds


def select(
    rows: list[Row], schema: pa.Schema, filters: Sequence[str], sort: str | None
) -> list[Row]:
    """Numbers sort largest first and text from A, unless `:asc` or `:desc` says otherwise."""
    tests = [_test(text, schema) for text in filters]
    rows = [row for row in rows if all(test(row) for test in tests)]
    if not sort:
        return rows
    name, _, way = sort.partition(":")
    column = _column(name, schema, "--sort")
    if way not in ("", "asc", "desc"):
        raise InputError("--sort", f"{way} is not asc or desc", "", "bad_option")
    descending = way == "desc" if way else schema.field(column).type != pa.string()
    known = sorted(
        (r for r in rows if r[column] is not None), key=lambda r: r[column], reverse=descending
    )
    return known + [row for row in rows if row[column] is None]
