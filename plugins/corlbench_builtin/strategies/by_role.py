import attrs

import corlbench as cb


@attrs.frozen(kw_only=True)
class ByRole(cb.Strategy):
    """A strategy whose user chooses which parts it acts on."""

    roles: tuple[cb.Role, ...] = attrs.field(
        default=("actor", "critic", "value"), validator=attrs.validators.min_len(1)
    )
