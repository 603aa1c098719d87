"""Forms of a JAX scope that stay the same from one compile, or one layer, to the next.

A scope is the path that JAX gives an op, such as `jit(step)/jvp(model)/layers_3/mlp/dot_general`.
"""

import re
from functools import lru_cache
from itertools import pairwise

from megascale._common.patterns import lazy_pattern

# Wrappers that JAX adds, drops or renames between versions.
_CALLS = lazy_pattern(r"(?:p?jit|named_call)\([^()]*\)|closed_call|shard_map|shmap_body")
_EMPTY = lazy_pattern(r"(?:transpose|jvp|vmap|checkpoint|remat\w*)\(\)")
_LONGEST = 2000  # characters of a scope; real ones reach about 600
_PARAMETERS = lazy_pattern(r"\[\w+=.*", re.DOTALL)  # older JAX writes `reduce_sum[axes=(0,)]`
_ADDED_BY_JAX = lazy_pattern(
    r"|main|wrapped|eval_jaxpr|while|body|cond|scan|branch_\d+_fun|checkpoint|remat\d?|rematted_computation"
    r"|(?:closed|core|named)_call|shard_map|shmap_body|p?jit|custom_(?:jvp|vjp)\w*"
)
_KERNEL_DIRECTION = lazy_pattern(r"(?<![a-z])(fwd|forward|bwd|backward|dq|dkv|tgmm)(?![a-z])")
_UNNAMED_KERNEL = lazy_pattern(r"custom-call|pallas_call|shard_map|closed_call|tpu_custom_call")
_SETTING = lazy_pattern(r'"([\w.]+)\\*": *(\d+|true|false)\b')
_MERGED = lazy_pattern(r"([^:]*?/|)\(([^:]*):(?!:).*\)")
_LAYER_NUMBERS = lazy_pattern(r"\d++(?:_\d+)*+(?![a-z])")  # but not the 2 of `conv2d`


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


@lru_cache(maxsize=1 << 15)  # several tables and findings ask about each scope
def scope_group(scope: str) -> str:
    """The name under which an op's time is added up.

    It is the same for every layer, for the forward and the backward pass, and after a recompile.
    It keeps the user's names, the jitted functions that they call, and the JAX op.
    """
    scope = _PARAMETERS.sub("", _first_of_merged(scope.removesuffix(":")[:_LONGEST]))
    scope = re.sub(r"^p?jit\([^()]*\)/", "", scope)  # the module's own name
    *outer, op = re.sub(r"\b\w++\(|\)", "", scope).split("/")
    # A kernel's name may go on to list its block sizes.
    names = [name.partition("=")[0] for name in outer if not _ADDED_BY_JAX.fullmatch(name)]
    # Flax and Pallas repeat a name at the start of the next: `attention/attention.query`.
    names = [name for name, after in pairwise([*names, ""]) if not after.startswith(name)]
    return _LAYER_NUMBERS.sub("*", "/".join(filter(None, [*names, op])))


def _first_of_merged(scope: str) -> str:
    """An op that was merged from several has all their scopes, as `a;b` or as `start/(a:b)`."""
    match = _MERGED.fullmatch(scope)
    return match[1] + match[2] if match else scope.partition(";")[0]


def training_pass(op_name: str, scope: str) -> str:
    """Whether an op is in the `forward` or `backward` pass, is `remat` (recomputed), or `other`.

    The test for rematerialisation is XProf's: `jax.checkpoint` marks the scope, and the
    compiler's own pass marks the op's name. But a custom gradient's kernel inherits the scope of
    the recomputed forward pass, so a kernel whose name says that it is one counts as backward.
    """
    named = _KERNEL_DIRECTION.search(op_name) if "pallas_call" in scope else None
    if named and named[1] not in ("fwd", "forward") and "transpose(" in scope:
        return "backward"
    if "rematted_computation" in scope or ".remat" in op_name:
        return "remat"
    if "transpose(" in scope:
        return "backward"
    return "forward" if "jvp(" in scope else "other"


def short_scope(group: str, longest: int = 52) -> str:
    """The end of a scope group, for a sentence or a label. The end is what tells scopes apart."""
    names = group.removesuffix("/pallas_call").split("/")
    fewest = 1 if group.endswith("/pallas_call") else 2  # a JAX op's name alone says too little
    cuts = range(1, len(names) - fewest + 1)
    forms = ["/".join(names), *("/".join(["...", *names[cut:]]) for cut in cuts)]
    return next((form for form in forms if len(form) <= longest), forms[-1])


def kernel_name(op_name: str, scope: str | None) -> str:
    """A kernel's name with its block sizes, but without the number that the compiler adds."""
    name = op_name.partition(".")[0] or op_name
    if not _UNNAMED_KERNEL.fullmatch(name):
        return name
    path = scope_group(scope or "").split("/")
    return path[-2] if len(path) > 1 and path[-1] == "pallas_call" else name


def kernel_family(kernel: str) -> str:
    """What a kernel is called whatever its block sizes: `matmul` for `matmul_512_128`."""
    return _LAYER_NUMBERS.sub("*", kernel).rstrip("_*-") or kernel


def kernel_settings(metadata: str) -> str | None:
    """The block sizes and switches in a kernel's `kernel_metadata`, as `block_q=512, ...`."""
    found = _SETTING.findall(metadata.partition("backend_config=")[0])
    return ", ".join(f"{name}={value}" for name, value in found) or None
