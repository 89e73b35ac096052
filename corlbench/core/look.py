"""How tables and figures show a method."""

import attrs


@attrs.frozen
class Look:
    """Of an algorithm, a strategy, or an algorithm with strategies, as in "eiql+replay"."""

    title: str = ""
    """Without one, it is shown by the titles or the names of its parts."""
    colour: str = attrs.field(default="", validator=attrs.validators.matches_re("(#[0-9a-fA-F]{6})?"))
    """Such as "#0072b2". Without one, a method's name decides it."""
