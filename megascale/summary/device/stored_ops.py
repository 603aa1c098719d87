"""The sums for each op, as a shrunk fixture stores them in place of the ops' events.

This is a stored format (fixture format 2), so its names may only be added to.
"""

import re
from collections.abc import Iterator

import msgspec
import numpy as np
from msgspec.structs import replace

from megascale._common import arrays
from megascale._common.errors import InputError
from megascale.model.op_catalog import catalog_columns, encode_catalog
from megascale.model.scopes import kernel_family, kernel_name
from megascale.model.summary import IciOp
from megascale.model.tables.schema import as_views
from megascale.model.tables.summary import SUMMARY
from megascale.model.work import NOT_COMPUTE
from megascale.summary.device.joined_ops import OP_TABLES, HostOps

_COMPILERS_NAME = re.compile(r"(?:[a-z-]+_)*fusion\b|(?:copy|reshape|slice|transpose|convert)\b")
_LETTERS = str.maketrans("0123456789", "abcdefghij")  # kernels that differ in digits are one family
_PS_PER_NS = 1000  # times are stored to the nanosecond, which takes a third less room


class _Stored(msgspec.Struct):
    catalog: msgspec.Raw
    ici_ops: list[IciOp]
    tables: dict[str, dict[str, list[int | float]]]


def store_ops(ops: HostOps, anonymize: bool) -> str:
    if anonymize:
        columns = {name: v.tolist() for name, v in catalog_columns(ops.catalog).items()}
        columns["name"] = list(_anonymous_names(columns))
        for column in ("scope", "source", "kernel_settings"):
            columns[column] = [None] * len(columns["name"])
        ici_ops = [replace(op, scope="", source="") for op in ops.ici_ops]
        ops = HostOps(encode_catalog(columns), ici_ops, ops.tables)
    tables = {
        name: {
            column: (np.rint(v / _PS_PER_NS).astype(int) if column.endswith("_ps") else v).tolist()
            for column, v in table.items()
        }
        for name, table in ops.tables.items()
    }
    return msgspec.json.encode(_Stored(msgspec.Raw(ops.catalog), ops.ici_ops, tables)).decode()


def _anonymous_names(catalog: dict[str, list[str]]) -> Iterator[str]:
    """JAX names kernels and some other compute ops after their scope, so those are renamed."""
    families: dict[str, int] = {}
    ops = zip(*(catalog[column] for column in ("name", "category", "work", "scope")), strict=True)
    for row, (name, category, work, scope) in enumerate(ops):
        if work == "kernel":
            number = families.setdefault(kernel_family(kernel_name(name, scope)), len(families))
            yield f"kernel_{str(number).translate(_LETTERS)}.{row}"
        elif work in NOT_COMPUTE or name.startswith(category) or _COMPILERS_NAME.match(name):
            yield name
        else:
            yield f"op.{row}"


def read_stored_ops(file: str, text: str) -> HostOps:
    try:
        stored = msgspec.json.decode(text, type=_Stored)
        tables = {}
        for name in OP_TABLES:
            columns = {column: np.array(v) for column, v in stored.tables[name].items()}
            columns |= {c: v * _PS_PER_NS for c, v in columns.items() if c.endswith("_ps")}
            tables[name] = as_views(SUMMARY[name], columns)
        ops = HostOps(bytes(stored.catalog).decode(), stored.ici_ops, tables)
        _check_sizes(ops)
    except (ValueError, KeyError, OverflowError) as error:
        cause = f"this fixture's table of ops is damaged ({error})"
        raise InputError(file, cause, "Shrink the capture again.", "damaged_file") from error
    return ops


def _check_sizes(ops: HostOps) -> None:
    count = arrays.rows_of(catalog_columns(ops.catalog))
    for name, table in ops.tables.items():
        rows = count if name == "ops" else arrays.rows_of(table)
        if any(len(column) != rows or (column < 0).any() for column in table.values()):
            raise ValueError(f"{name} has a column of the wrong length, or a negative number")
        if "op" in table and (table["op"] >= (len(ops.ici_ops) if name == "ici" else count)).any():
            raise ValueError(f"{name} names an op that is not there")
    if {replace(op, name=op.start_op).key for op in ops.ici_ops} - {op.key for op in ops.ici_ops}:
        raise ValueError("a collective's start op is not there")


def of_first_format(ops: HostOps) -> HostOps:
    """Format 1 kept only the name and kind of an ICI op, and no single compute op."""
    ici_ops = [replace(op, shape="", bytes=None, array_bytes=None, form="") for op in ops.ici_ops]
    return HostOps(ops.catalog, ici_ops, ops.tables | {"core_ops": as_views(SUMMARY["core_ops"])})
