"""A figure as a page shows it."""

import attrs


@attrs.frozen
class Picture:
    svg: bytes
    caption: str
    is_wide: bool
    on_phones: Picture | None = None
    """What a narrow screen shows in its place. Without one, a wide picture scrolls there."""
