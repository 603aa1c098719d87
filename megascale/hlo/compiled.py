"""Read a `jax.stages.Compiled` as a dump. Only its public methods are used, so JAX isn't needed."""

from collections.abc import Iterator, Mapping, Sequence
from types import ModuleType
from typing import Any, Protocol, runtime_checkable

from megascale._common.errors import InputError
from megascale.hlo import text
from megascale.hlo.dump import Dump, Sidecars
from megascale.hlo.memory import MemoryReport
from megascale.hlo.target import CompileTarget

_HOST_CHIP_BOUNDS = (2, 2, 1)  # of every multi-host machine type


@runtime_checkable
class Compiled(Protocol):
    """What `jax.jit(step).lower(...).compile()` returns."""

    def as_text(self) -> str | None: ...


def load_compiled(compiled: Compiled) -> Dump:
    label = type(compiled).__name__
    if hasattr(compiled, "compile"):
        remedy = "Give the result of its .compile()."
        raise InputError(label, "this step is not compiled yet", remedy, "not_compiled")
    module = text.parse_module(compiled.as_text() or "", label)
    if not module:
        remedy = "Compile with XLA_FLAGS=--xla_dump_to=DIR, and give DIR."
        raise InputError(label, "its as_text() gives no HLO", remedy, "not_hlo")
    module.file = module.name
    devices = max(_device_sets(compiled), key=len, default=[])
    sidecars = Sidecars(target=_target(devices), memory=_memory(compiled))
    dump = Dump([module], by_file={module.file: sidecars})
    if devices and devices[0].platform != "tpu":
        cause = f"it was compiled for {devices[0].platform}, so nothing shows what crosses slices"
        remedy = "Compile it for TPUs with jax.experimental.topologies, which needs no TPU."
        dump.skipped.append(InputError(module.name, cause, remedy, "not_for_tpu"))
    return dump


def _memory(compiled: Any) -> MemoryReport | None:
    sizes = compiled.memory_analysis() if hasattr(compiled, "memory_analysis") else None
    if sizes is None:
        return None

    def total(prefix: str) -> int:
        argument, output, alias, temp = (
            getattr(sizes, f"{prefix}{part}_size_in_bytes", 0)
            for part in ("argument", "output", "alias", "temp")
        )
        return int(argument + output - alias + temp)  # a donated argument is also an output

    return MemoryReport(total(""), total("host_")) if total("") else None


def _device_sets(compiled: Any) -> Iterator[list[Any]]:
    """The devices of each sharding. Those are in pytrees, whose nodes may be any class."""
    names = ("input_shardings", "output_shardings")
    pending: list[Any] = [getattr(compiled, name, None) for name in names]
    seen = {}  # holds each node, so that its id is not used again
    while pending:
        node = pending.pop()
        if id(node) in seen:
            continue
        seen[id(node)] = node
        if hasattr(node, "device_set"):
            yield list(node.device_set)
        elif isinstance(node, list | tuple):
            pending += node
        elif isinstance(node, Mapping):
            pending += node.values()
        elif not isinstance(node, type | ModuleType):
            pending += getattr(node, "__dict__", {}).values()


def _target(devices: Sequence[Any]) -> CompileTarget | None:
    if not devices or devices[0].platform != "tpu":
        return None
    slices = {getattr(device, "slice_index", 0) for device in devices}
    chips = {tuple(device.coords) for device in devices if hasattr(device, "coords")}
    if not chips:
        return CompileTarget(devices[0].device_kind, "megacore", slices=len(slices))
    bounds = tuple(max(axis) - min(axis) + 1 for axis in zip(*chips, strict=True))
    one_device_a_chip = len(devices) == len(chips) * len(slices)
    return CompileTarget(
        version=devices[0].device_kind,
        chip_config="megacore" if one_device_a_chip else "default",
        host_chip_bounds=tuple(map(min, bounds, _HOST_CHIP_BOUNDS)),
        chip_bounds=bounds,
        wrap=_wrap(bounds),
        slices=len(slices),
    )


def _wrap(bounds: tuple[int, ...]) -> tuple[bool, ...]:
    """Devices don't say which axes wrap around, so use the rule for Cloud TPU slices.

    A 3D slice wraps when it is made of whole 4x4x4 cubes, and a 2D one along an axis of 16 chips.
    """
    if bounds[-1] > 1:
        return (all(length % 4 == 0 for length in bounds),) * len(bounds)
    return tuple(length == 16 for length in bounds)
