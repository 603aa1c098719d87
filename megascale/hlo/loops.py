"""How many times a loop runs. A TPU dump rarely says, so it is worked out from the counter."""

from typing import NamedTuple

from megascale.hlo.model import Computation, Instruction, Module

_COPIES = ("copy", "copy-start", "copy-done", "bitcast", "convert", "reshape")
_MIRRORED = {"LT": "GT", "LE": "GE", "GT": "LT", "GE": "LE", "NE": "NE"}
_MOST_STEPS = 150  # A counter is only a few ops from its constants.


class _Sum(NamedTuple):
    """A constant, plus one element of the enclosing loop's state unless `element` is None."""

    constant: int
    element: int | None = None


def trip_count(module: Module, place: Computation, loop: Instruction) -> int | None:
    """The turns of a loop like `i = a; i < b; i += c`, as `scan` makes. None for any other."""
    if loop.trip_count is not None:
        return loop.trip_count
    called = module.called(loop)
    test = called[1].root if len(called) == 2 else None
    if not test or test.direction not in _MIRRORED or len(test.operands) != 2:
        return None
    values = _Values(module)
    sides = [values.of(called[1], name) for name in test.operands]
    for counter, limit, direction in (
        (sides[0], sides[1], test.direction),
        (sides[1], sides[0], _MIRRORED[test.direction]),
    ):
        if not counter or counter.element is None:
            continue
        stride = values.stride(loop, counter.element)
        start = values.initial(place, loop, counter.element)
        end = values.unchanging(place, loop, limit)
        if stride and start is not None and end is not None:
            return _turns(start + counter.constant, end, stride, direction)
    return None


def _turns(start: int, limit: int, stride: int, direction: str) -> int | None:
    if direction == "NE":
        turns, rest = divmod(limit - start, stride)
        return turns if turns >= 0 and not rest else None
    if (stride > 0) != (direction in ("LT", "LE")):
        return None
    distance = limit - start if stride > 0 else start - limit
    if direction in ("LE", "GE"):
        distance += 1
    return max(0, -(-distance // abs(stride)))


class _Values:
    """Works out the integers that control a loop."""

    def __init__(self, module: Module):
        self._module, self._steps = module, 0

    def of(self, place: Computation, name: str) -> _Sum | None:
        op = place.instructions.get(name)
        self._steps += 1
        if not op or self._steps > _MOST_STEPS:
            return None
        if op.opcode == "constant":
            return None if op.number is None else _Sum(op.number)
        if op.opcode in _COPIES and op.operands:
            return self.of(place, op.operands[0])
        if op.opcode == "get-tuple-element" and op.operands:
            return self._element(place, op.operands[0], op.number)
        if op.opcode not in ("add", "subtract") or len(op.operands) != 2:
            return None
        left, right = (self._resolved(place, self.of(place, each)) for each in op.operands)
        if not left or not right:
            return None
        if right.element is None:
            sign = 1 if op.opcode == "add" else -1
            return _Sum(left.constant + sign * right.constant, left.element)
        if left.element is None and op.opcode == "add":
            return _Sum(left.constant + right.constant, right.element)
        return None

    def stride(self, loop: Instruction, element: int) -> int | None:
        """What each turn adds to an element of the state."""
        body = self._module.called(loop)[0]
        after = self._element(body, body.root.name, element) if body.root else None
        return after.constant if after and after.element == element else None

    def initial(self, place: Computation, loop: Instruction, element: int) -> int | None:
        first = self._element(place, loop.operands[0], element) if loop.operands else None
        first = self._resolved(place, first)
        return first.constant if first and first.element is None else None

    def unchanging(self, place: Computation, loop: Instruction, value: _Sum | None) -> int | None:
        """A value inside the loop, if it is the same in every turn."""
        if not value or value.element is None:
            return value.constant if value else None
        if not self._is_passed_on(loop, value.element):
            return None
        first = self.initial(place, loop, value.element)
        return None if first is None else first + value.constant

    def _is_passed_on(self, loop: Instruction, element: int) -> bool:
        body = self._module.called(loop)[0]
        names = body.root.operands[element : element + 1] if body.root else ()
        op = body.instructions.get(names[0]) if names else None
        for _ in range(_MOST_STEPS):
            if not op or op.opcode not in _COPIES:
                break
            op = next(iter(body.operands(op)), None)
        if not op or op.opcode != "get-tuple-element" or not op.operands:
            return False
        return self._element(body, op.operands[0], op.number) == _Sum(0, element)

    def _resolved(self, place: Computation, value: _Sum | None) -> _Sum | None:
        """The compiler moves constants out of a loop and passes them in with its state."""
        caller = self._module.callers.get(place.name)
        if not value or value.element is None or not caller or caller[1].opcode != "while":
            return value
        constant = self.unchanging(*caller, value)
        return value if constant is None else _Sum(constant)

    def _element(self, place: Computation, name: str, index: int | None) -> _Sum | None:
        whole = place.instructions.get(name)
        self._steps += 1
        if not whole or index is None or index < 0 or self._steps > _MOST_STEPS:
            return None
        if whole.opcode == "parameter":
            return _Sum(0, index)
        if whole.opcode == "tuple" and index < len(whole.operands):
            return self.of(place, whole.operands[index])
        if whole.opcode in ("copy", "opt-barrier") and whole.operands:
            return self._element(place, whole.operands[0], index)
        return None
