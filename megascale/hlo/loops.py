"""How many times a loop runs. A TPU dump rarely says, so it is worked out from the counter."""

from megascale.hlo.model import Computation, Instruction, Module

_COPIES = ("copy", "bitcast", "convert", "reshape")


def trip_count(module: Module, place: Computation, loop: Instruction) -> int | None:
    """The turns of a loop like `i = a; i < b; i += c`, as `scan` makes. None for any other."""
    if loop.trip_count is not None:
        return loop.trip_count
    called, state = module.called(loop), _operand(place, loop, 0)
    if len(called) != 2 or not state:
        return None
    body, condition = called
    test = condition.root
    if not test or test.opcode != "compare" or test.direction not in ("LT", "LE") or not body.root:
        return None
    result = body.root

    def initial(index: int) -> int | None:
        op = _operand(place, state, index) if state.opcode == "tuple" else None
        return op.number if op and op.opcode == "constant" else None

    def invariant(owner: Computation, op: Instruction | None) -> int | None:
        """The value of a constant, or of a part of the state that the loop never changes."""
        if op and op.opcode == "constant":
            return op.number
        index = _state_index(owner, op)
        if index is None or _state_index(body, _operand(body, result, index)) != index:
            return None
        return initial(index)

    counter = _state_index(condition, _operand(condition, test, 0))
    update = None if counter is None else _operand(body, result, counter)
    if counter is None or not update or update.opcode != "add":
        return None
    terms = [_operand(body, update, 0), _operand(body, update, 1)]
    others = [term for term in terms if _state_index(body, term) != counter]
    start, limit = initial(counter), invariant(condition, _operand(condition, test, 1))
    stride = invariant(body, others[0]) if len(others) == 1 else None
    if start is None or limit is None or not stride or stride < 0:
        return None
    end = limit + 1 if test.direction == "LE" else limit
    return max(0, -((start - end) // stride))


def _operand(place: Computation, op: Instruction, index: int) -> Instruction | None:
    """One of an op's operands, or the value that it is a copy of."""
    for _ in range(16):
        found = (
            place.instructions.get(op.operands[index]) if 0 <= index < len(op.operands) else None
        )
        if not found or found.opcode not in _COPIES:
            return found
        op, index = found, 0
    return None


def _state_index(place: Computation, op: Instruction | None) -> int | None:
    """Which element of the loop's state an op reads, or None if it reads none."""
    whole = _operand(place, op, 0) if op and op.opcode == "get-tuple-element" else None
    return op.number if op and whole and whole.opcode == "parameter" else None
