"""The user's list of hosts and their racks."""

from haltdecode.read import encoding, tables
from megascale._common.errors import InputError

_HOST_COLUMNS = ("host", "hostname", "node", "nodename", "name")


def read(path: str) -> dict[str, str]:
    """Each host's rack, which is empty where the file gives none."""
    remedy = "Give a CSV with a `host` column, and a `rack` column if you have one."
    try:
        with open(path, "rb") as raw:
            head, stream = encoding.as_utf8(raw, path)
            header = tables.find_header(
                head, lambda names: bool(set(map(_key, names)) & set(_HOST_COLUMNS))
            )
            if not header:
                raise InputError(path, "this inventory has no host column", remedy)
            keys = [_key(name) for name in header.names]
            column = next(name for name in _HOST_COLUMNS if name in keys)
            rows = [
                dict(zip(keys, row, strict=False)) for _, row in tables.rows(stream, header, path)
            ]
    except OSError as error:
        raise InputError(path, f"can't be read ({error.strerror})", remedy) from error
    return {row[column]: row.get("rack", "") for row in rows if row.get(column)}


def _key(name: str) -> str:
    return "".join(filter(str.isalpha, name.lower()))
