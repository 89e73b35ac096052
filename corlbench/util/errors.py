"""The error that bad input raises, and the wording its messages share."""

import difflib
import importlib.util
from collections.abc import Iterable, Iterator
from contextlib import contextmanager


class InputError(ValueError):
    """A fault that the user can mend. The command line prints it without a traceback and exits with 2."""

    places: tuple[str, ...] = ()
    """Where it lies, from the file inwards. Its text begins with them."""

    def below(self, depth: int) -> str:
        """Its text without the outermost places."""
        return str(self).removeprefix("".join(f"{place}: " for place in self.places[:depth]))


class DamagedFile(InputError):
    """A stored file is not as it was written."""


@contextmanager
def at(place: object) -> Iterator[None]:
    """Prefix any InputError with the place it concerns. Places nest from the file inwards."""
    try:
        yield
    except InputError as error:
        error.places, error.args = (str(place), *error.places), (f"{place}: {error}",)
        raise


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """A sentence suggesting the known name nearest to `name`, or nothing if none is near."""
    by_folded_case = {option.casefold(): option for option in known}
    nearest = difflib.get_close_matches(name.casefold(), by_folded_case, n=1)
    return f" Did you mean {by_folded_case[nearest[0]]!r}?" if nearest else ""


def unknown(kind: str, name: str, known: Iterable[str]) -> InputError:
    options = sorted(known)
    hint = did_you_mean(name, options) or f" Choose from: {', '.join(options) or '(none)'}."
    return InputError(f"unknown {kind} {name!r}.{hint}")


def summary(error: BaseException) -> str:
    """An exception in one line."""
    first_line = next(iter(str(error).strip().splitlines()), "")
    return f"{type(error).__name__}: {first_line}"


def require_known(what: object, stored: int, newest: int) -> None:
    """Refuse a stored format that this version cannot know."""
    if stored > newest:
        raise InputError(f"{what} was written by a newer corlbench (format {stored}). Upgrade to read it.")


def require_extra(module: str, extra: str) -> None:
    """Refuse early where an optional library is missing."""
    if importlib.util.find_spec(module) is None:
        raise InputError(f"this needs {module}, which is not installed. It comes with corlbench's extra [{extra}]")
