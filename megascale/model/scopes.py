"""JAX scopes, in forms that hold from one compile, or one layer, to the next."""

import re

# Wrappers that JAX adds, drops or renames between versions.
_CALLS = re.compile(r"(?:p?jit|named_call)\([^()]*\)|closed_call|shard_map|shmap_body")
_EMPTY = re.compile(r"(?:transpose|jvp|vmap|checkpoint|remat\w*)\(\)")


def stable_scope(scope: str) -> str:
    """The user's own names and the op, with a mark for the backward pass."""
    scope = scope.partition(";")[0]
    backward = "transpose(" in scope
    scope = _CALLS.sub("", scope)
    scope = re.sub(r"(?:transpose|jvp|vmap)\(|\)", "", _EMPTY.sub("", scope))
    path = "/".join(part for part in re.sub(r"\.\d+$", "", scope).split("/") if part)
    return f"backward/{path}" if backward else path


def scope_family(scope: str) -> str:
    """The same for every layer."""
    return re.sub(r"\d+", "*", stable_scope(scope))
