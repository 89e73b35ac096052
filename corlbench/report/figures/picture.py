"""A figure as a page shows it."""

import attrs


@attrs.frozen
class Picture:
    svg: bytes
    caption: str
    is_wide: bool
