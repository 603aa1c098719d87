"""Forms of a JAX scope that stay the same from one compile, or one layer, to the next.

A scope is the path that JAX gives an op, such as `jit(step)/jvp(model)/layers_3/mlp/dot_general`.
"""

import re
from itertools import groupby

# Wrappers that JAX adds, drops or renames between versions.
_CALLS = re.compile(r"(?:p?jit|named_call)\([^()]*\)|closed_call|shard_map|shmap_body")
_EMPTY = re.compile(r"(?:transpose|jvp|vmap|checkpoint|remat\w*)\(\)")
_PARAMETERS = re.compile(r"\[\w+=.*", re.DOTALL)  # older JAX writes `reduce_sum[axes=(0,)]`
_ADDED_BY_JAX = re.compile(
    r"|main|wrapped|while|body|cond|scan|branch_\d+_fun|checkpoint|remat\d?|rematted_computation"
    r"|(?:closed|core|named)_call|shard_map|shmap_body|p?jit|custom_(?:jvp|vjp)\w*"
)
_LAYER_NUMBER = re.compile(r"\d++(?![a-z])")  # but not the 2 of `conv2d`


def stable_scope(scope: str) -> str:
    """Keep the user's own names and the op. An op of the backward pass starts with `backward/`."""
    scope = scope.partition(";")[0]
    backward = "transpose(" in scope
    scope = _CALLS.sub("", scope)
    scope = re.sub(r"(?:transpose|jvp|vmap)\(|\)", "", _EMPTY.sub("", scope))
    path = "/".join(part for part in re.sub(r"\.\d+$", "", scope).split("/") if part)
    return f"backward/{path}" if backward else path


def scope_family(scope: str) -> str:
    """The stable scope with its numbers replaced by `*`, so that every layer has the same one."""
    return re.sub(r"\d+", "*", stable_scope(scope))


def scope_group(scope: str) -> str:
    """The name under which an op's time is added up.

    It is the same for every layer, for the forward and the backward pass, and after a recompile.
    It keeps the user's names, the jitted functions that they call, and the JAX op.
    """
    scope = _PARAMETERS.sub("", scope.partition(";")[0].removesuffix(":"))
    scope = re.sub(r"^p?jit\([^()]*\)/", "", scope)  # the module's own name
    *outer, op = re.sub(r"\w+\(|\)", "", scope).split("/")
    # A kernel's name may go on to list its block sizes.
    names = [name.partition("=")[0] for name in outer if not _ADDED_BY_JAX.fullmatch(name)]
    path = "/".join(name for name, _ in groupby([*names, op]) if name)
    return _LAYER_NUMBER.sub("*", path)


def training_pass(op_name: str, scope: str) -> str:
    """Whether an op is in the `forward` or `backward` pass, is `remat` (recomputed), or `other`.

    The test for rematerialisation is XProf's: `jax.checkpoint` marks the scope, and the
    compiler's own pass marks the op's name.
    """
    if "rematted_computation" in scope or ".remat" in op_name:
        return "remat"
    if "transpose(" in scope:
        return "backward"
    return "forward" if "jvp(" in scope else "other"
