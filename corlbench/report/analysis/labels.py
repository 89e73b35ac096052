"""What a row is called in tables and figures, and its colour. Neither depends on its rank."""

import zlib
from collections.abc import Collection, Mapping, Sequence

import attrs

from corlbench.core.look import Look
from corlbench.results.rows import Row, telling_params

Looks = Mapping[str, Look]
_SPARE_COLOURS = [
    "#17a2a2",
    "#c2185b",
    "#5c7c1f",
    "#6a3d9a",
    "#f0642d",
    "#3f6fe0",
    "#b8860b",
    "#00695c",
    "#a0522d",
    "#e040a0",
    "#4caf50",
]
"""For methods that no look gives a colour."""


@attrs.frozen(order=True)
class Label:
    text: str
    colour: str
    typed: str
    """With the names that a user types."""


def labels(
    rows: Sequence[Row], looks: Looks, without: Collection[str] = (), beside: Sequence[Row] = ()
) -> dict[Row, Label]:
    """`without` and `beside` are those of `telling_params`."""
    return {row: _label(row, params, looks) for row, params in telling_params(rows, without, beside).items()}


def _label(row: Row, params: str, looks: Looks) -> Label:
    """The longest start of the method that has a title, or a colour, gives it."""
    method = row.method
    starts = {size: looks.get("+".join(method[:size]), Look()) for size in range(len(method), 0, -1)}
    size = next((size for size, look in starts.items() if look.title), 1)
    titles = [starts[size].title or method[0], *(looks.get(name, Look()).title or name for name in method[size:])]
    spare = _SPARE_COLOURS[zlib.crc32("+".join(method).encode()) % len(_SPARE_COLOURS)]
    colour = next((look.colour for look in starts.values() if look.colour), spare)
    return Label(" + ".join(titles) + (f" ({params})" if params else ""), colour, row.titled(params))


def by_mean_place(rankings: Sequence[Sequence[Label]]) -> list[Label]:
    """Best first. A method that a ranking lacks counts as its last."""
    places = [{label: place / len(own) for place, label in enumerate(dict.fromkeys(own))} for own in rankings]
    return sorted(set().union(*rankings), key=lambda label: (sum(own.get(label, 1) for own in places), label))
