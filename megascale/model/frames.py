"""Read the names of a host thread's events: Python frames, annotations, and JAX's own events."""

import re
import sys
from collections.abc import Collection, Sequence
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

from megascale._common.patterns import lazy_pattern
from megascale.model.host_code import Activity, Cause

CALL = r"^(?:P(?:jit|map)Function\(.*\)|ExecuteReplicated\.__call__)$"
EXECUTE = r"Executable(?:::|_)Execute|^tpu::System::Execute"
COMPILE = r"^(?:\$(?:compiler|dispatch)\.py:\d+ )?backend_compile(?:_and_load)?$"
WAIT = (
    r"^(?:np\.asarray\(jax\.Array\)|\$(?:api|array)\.py:\d+ (?:block_until_ready|_value)"
    r"|.*(?:BlockHostUntilReady|BlockUntilReady|Buffer::Await))$"
)
MAKE_ROOM = r"DefragmentMemory$"
LOAD_PROGRAM = r"^LoadProgram$"
TO_DEVICE = r"TransferToDevice|XlaLinearize|^MapDmaBuffer$|BufferFromHost|^H2D Dispatch$"

# What shows that a thread is not in ordinary Python. Where a stack has several, the first wins.
_SIGNS: dict[Cause, str] = {
    "unknown": r"^\$profiler\.py:\d+ (?:start|stop)_trace$",  # the profiler's own work
    "memory": f"{MAKE_ROOM}|{LOAD_PROGRAM}",
    "compile": rf"{COMPILE}|^lower_sharding_computation$|^\$stages\.py:\d+ (?:lower|compile)$"
    r"|^\$compiler\.py:\d+ compile_or_get_cached$",
    "transfer": rf"{TO_DEVICE}|TransferFromDevice|^DevicePut|^np\.asarray\(jax\.Array\)$"
    r"|^shard_args$|^cpp_pjit_shard_arg_fallback$|^ArrayImpl\.copy_to_host_async$"
    r"|^\$api\.py:\d+ device_(?:put|get)\w*$"
    r"|^\$array\.py:\d+ (?:_value|__array__|make_array_from_\w+)$"
    r"|^\$pxla\.py:\d+ (?:_shard_np_array|batched_device_put)$",
    "dispatch": rf"{CALL}|{WAIT}|{EXECUTE}|^Acquire semaphore$|^trace_to_jaxpr_"
    r"|^\$(?:lax|lax_numpy|array_methods|ufunc_api|ufuncs|reductions|tensor_contractions|pjit"
    r"|pxla|stages)\.py:\d+ |^\$dispatch\.py:\d+ apply_primitive$",
}
# The Python tracer records no folder, so a library's file is known only by its name.
_LIBRARY_FILE = lazy_pattern(
    r"<.*|__init__|ad|api(?:_util)?|array|core|dispatch|dtypes|linear_util|mesh|partial_eval"  # JAX
    r"|profiler|(?:named_)?sharding(?:_impls)?|(?:source_info|traceback|tree)_util|tree|util"
    r"|_\w+_impl|_linalg|_methods|arrayprint|(?:from)?numeric|multiarray|npyio|shape_base"  # NumPy
    r"|_base|base_events|connection|decoder|encoder|queues|synchronize|thread"  # Python's packages
)
_UNTELLING = lazy_pattern(r"<\w+>|_?(?:wrapper|wrapped|inner)\w*")
_PYTHON_FRAME = lazy_pattern(r"\$(.+?)(?:\.py)?(:\d+) (.+)", re.DOTALL)
_JITTED = lazy_pattern(r"P(?:jit|map)Function\((?:jit\((.*)\)|(.*))\)", re.DOTALL)


class Frame(NamedTuple):
    function: str
    source: str | None
    is_users: bool  # as far as its name tells
    sign_of: Cause | None


@lru_cache(maxsize=1 << 14)
def read_frame(name: str) -> Frame:
    sign_of = next((cause for cause, sign in _SIGNS.items() if re.search(sign, name)), None)
    if python := _PYTHON_FRAME.fullmatch(name):
        file, _, function = python.groups()
        is_library = file in sys.stdlib_module_names or _LIBRARY_FILE.fullmatch(file)
        source = name[1 : python.end(2)]
        is_users = not (is_library or _UNTELLING.fullmatch(function))
    elif name.startswith("$"):  # a function written in C: "$time sleep"
        function = name[1:].removeprefix("<unknown> ").replace(" ", ".")
        source, is_users = None, False
    else:
        function, source, is_users = jitted_name(name) or name, None, "::" not in name
    return Frame(function, source, is_users and not sign_of, sign_of)


def jitted_name(name: str) -> str | None:
    """The function that an event such as `PjitFunction(f)` calls."""
    call = _JITTED.fullmatch(name)
    return call and (call[1] or call[2])


def users_frames(stack: Sequence[str]) -> list[int]:
    """The places of the user's frames and annotations, up to where the stack enters JAX."""
    frames = [read_frame(name) for name in stack]
    entry = next((place for place, frame in enumerate(frames) if frame.sign_of), len(frames))
    return [place for place in range(entry) if frames[place].is_users]


def activity_of(
    stack: Sequence[str], otherwise: Cause, known: Collection[Cause] = (), is_brief: bool = False
) -> Activity:
    """What a thread with this stack is doing. `known` has signs of the cause from elsewhere,
    and `otherwise` is the cause if there is no sign.

    The stack is cut where it only shows the insides of JAX. A brief one ends at its function.
    """
    # JAX writes each call twice, one inside the other.
    stack = [b for a, b in pairwise(("", *stack)) if a != b or not jitted_name(b)]
    frames = [read_frame(name) for name in stack]
    signs = [place for place, frame in enumerate(frames) if frame.sign_of]
    shown_causes = {*known, *(frame.sign_of for frame in frames)}
    cause = next((each for each in _SIGNS if each in shown_causes), otherwise)
    if not stack or cause == "unknown":
        return Activity(cause, tuple(stack[: signs[0] + 1] if signs else stack))
    shown = _place_to_show(stack, signs, cause)
    last = max([shown, *signs[:1]]) if is_brief else max(signs, default=len(stack))
    return Activity(cause, tuple(stack[: last + 1]), frames[shown].function, frames[shown].source)


def _place_to_show(stack: Sequence[str], signs: list[int], cause: Cause) -> int:
    """The runtime's event, or the jitted function, or else the user's innermost frame."""
    if cause == "memory":
        return signs[-1]
    calls, users = [place for place in signs if jitted_name(stack[place])], users_frames(stack)
    if calls and cause == "compile":
        return calls[0]
    if calls and cause == "dispatch":
        # An eager op is a call that JAX's own Python makes, so its name won't find the user's line.
        entry = stack[signs[0]]
        is_eager = entry.startswith("$") and not entry.startswith("$stages.py")
        return users[-1] if is_eager and users else calls[0]
    return users[-1] if users else 0
