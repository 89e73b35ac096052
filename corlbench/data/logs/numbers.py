"""Numbers in text, with either decimal mark and with or without thousands set apart."""

import contextlib
from collections.abc import Callable
from typing import Any

import attrs
import pyarrow as pa
import pyarrow.compute as pc

from corlbench.core.episodes import Array
from corlbench.util.errors import InputError

Fault = Callable[[int, str], InputError]
"""Makes the error for a row and a cause."""

_NUMBER = r"^[-+]?((\d+\.?\d*|\.\d+)([eE][-+]?0*[12]?\d?\d)?|(?i:inf|infinity|nan))$"
"""Exponents stay below 300, within what float64 holds."""
LOOKS_NUMERIC = r"^(\[|[-+−]?[.,]?\d[\d.,'\s\x{a0}\x{202f}]*([eE][-+]?\d+)?$|[-+]?(?i:inf|infinity)$)"
_OTHER_MARK = {".": ",", ",": "."}
_MARK_NAMES = {".": "dot", ",": "comma"}


@attrs.frozen
class NumberStyle:
    marks: frozenset[str]
    """The decimal marks that the table's first rows use beyond doubt, or the one that the user states."""
    stated: bool
    dots_may_group: bool

    def parse(self, text: Any, fault: Fault) -> Array:
        dots_are_decimal = "." in self.marks or not (self.marks or self.dots_may_group)
        if dots_are_decimal:
            with contextlib.suppress(pa.ArrowInvalid):
                return text.cast(pa.float64()).to_numpy(False)
        tidy = pc.replace_substring(text, "−", "-")
        tidy = pc.replace_substring_regex(tidy, r"[\s\x{a0}\x{202f}'](\d{3})", r"\1")
        mark = self._mark_of(text, tidy, fault)
        thousands = _OTHER_MARK[mark]
        tidy = pc.if_else(_matches(tidy, _grouped(thousands)), pc.replace_substring(tidy, thousands, ""), tidy)
        is_number = pc.and_not(
            _matches(pc.replace_substring(tidy, mark, "."), _NUMBER), pc.match_substring(tidy, thousands)
        )
        if (wrong := first_row(pc.invert(is_number))) is not None:
            raise fault(wrong, f"{text[wrong].as_py()!r} is not a number")
        return pc.utf8_ltrim(pc.replace_substring(tidy, mark, "."), "+").cast(pa.float64()).to_numpy(False)

    def _mark_of(self, text: Any, tidy: Any, fault: Fault) -> str:
        marks = self.marks if self.stated else decimal_marks(tidy) or self.marks
        if len(marks) == 1:
            return min(marks)
        ambiguous = ",." if self.dots_may_group else ","
        for mark in ambiguous:
            if (unclear := first_row(_matches(tidy, rf"\d[{mark}]\d"))) is not None:
                raise fault(
                    unclear,
                    f"the {_MARK_NAMES[mark]} in {text[unclear].as_py()!r} could be decimal or mark thousands. "
                    'Set decimal = "." or "," (--decimal)',
                )
        return "."


def decimal_marks(text: Any) -> frozenset[str]:
    """Those that stand in a number where a mark of thousands could not."""
    found = set()
    for mark, other in _OTHER_MARK.items():
        fraction = _matches(text, rf"^[-+−]?[\d{other}]*[{mark}]\d+([eE].*)?$")
        after_thousands = _matches(text, rf"^[-+−]?\d+([{other}]\d{{3}}){{2,}}$")  # 1.234.567 leaves only the comma
        if pc.any(pc.or_(pc.and_not(fraction, _matches(text, _grouped(mark))), after_thousands)).as_py():
            found.add(mark)
    return frozenset(found)


def first_row(flags: Any) -> int | None:
    row = pc.index(flags, True).as_py()
    return row if row >= 0 else None


def _matches(text: Any, pattern: str) -> Any:
    return pc.match_substring_regex(text, pattern)


def _grouped(mark: str) -> str:
    """A number whose thousands are set apart by `mark`, such as 1,234 or 1,234.5."""
    return rf"^[-+−]?[1-9]\d{{0,2}}([{mark}]\d{{3}})+([{_OTHER_MARK[mark]}]\d*)?$"
