"""What compiled code says, apart from where it stands in a file."""

import dis
from collections.abc import Iterator
from types import CodeType

_PLACE_AND_PROSE = ("__doc__", "__firstlineno__")


def instructions(code: CodeType) -> str:
    steps: list[tuple[str, object]] = []
    for step in dis.get_instructions(code):
        argument = step.argval
        if isinstance(argument, CodeType):
            argument = instructions(argument)
        elif isinstance(argument, frozenset):
            argument = sorted(map(repr, argument))
        if step.opname == "STORE_NAME" and argument in _PLACE_AND_PROSE:
            steps.pop()
        elif step.opname != "NOP":
            steps.append((step.opname, argument))
    return repr([code.co_varnames, code.co_argcount, code.co_kwonlyargcount, steps])


def nested(code: CodeType) -> Iterator[CodeType]:
    """The code, and that of every function and class inside it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from nested(constant)


def arguments_of(code: CodeType, *operations: str) -> list[str]:
    steps = (step for inner in nested(code) for step in dis.get_instructions(inner))
    return list(dict.fromkeys(step.argval for step in steps if step.opname in operations))
