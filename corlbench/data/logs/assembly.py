"""From tables to a checked log."""

from collections.abc import Sequence

import attrs
import numpy as np

from corlbench.core.episodes import Array, Episodes, rows_per_episode
from corlbench.data.logs.boundaries import Boundaries, find_boundaries
from corlbench.data.logs.columns import Columns, is_text
from corlbench.data.logs.labels import label_ranks
from corlbench.data.logs.log import Log
from corlbench.data.logs.logged_rows import LoggedRows
from corlbench.data.logs.options import ReadOptions
from corlbench.data.logs.raw_table import RawTable
from corlbench.data.logs.roles import MARKERS, assign_roles
from corlbench.data.logs.times import DATE, read_time_column
from corlbench.util.errors import InputError


def assemble(tables: Sequence[RawTable], options: ReadOptions) -> Log:
    columns = Columns(tables, options.decimal)
    unmarked = MARKERS if options.episodes in ("rows", "series") else ()
    if mapped := [role for role in unmarked if options.columns.get(role)]:
        raise InputError(f'columns: {mapped[0]}: with episodes = "{options.episodes}", no column marks episodes')
    with np.errstate(over="ignore", divide="ignore", invalid="ignore"):  # what is not finite is refused by name
        logged = LoggedRows(columns, assign_roles(columns.names, options.columns, unmarked), options.day_first)
        _refuse_idle_options(logged, options)
        return _log_of(logged, options)


def _refuse_idle_options(logged: LoggedRows, options: ReadOptions) -> None:
    used = logged.roles.by_role()
    if options.day_first is not None:
        dates = (name for role in ("time", "date", "group") for name in used.get(role, ()))
        if not any(is_text(logged.columns.get(name)) for name in dates):
            raise InputError("day_first: it has no column of dates in text")
    if options.decimal is not None and not logged.columns.read_text:
        raise InputError("decimal: its numbers are not text")
    if options.ids_restart is not None and logged.ids is None:
        raise InputError("ids_restart: it has no column of episode ids")
    if options.row_order == "time" and logged.times is None:
        raise InputError("row_order: it has no column of times")
    if strays := set(used.get("category", ())) - {*used["observation"], *used["action"]}:
        raise InputError(f"columns: category: {min(strays)!r} is not part of the observation or the action")


def _log_of(logged: LoggedRows, options: ReadOptions) -> Log:
    boundaries = find_boundaries(logged, options)
    first_gap = _check_numbers(logged, boundaries)
    episodes, step_rows, notes = _episodes_of(logged, boundaries)
    episodes = attrs.evolve(episodes, log_probs=_log_probs(logged, step_rows))
    if isinstance(options.episodes, int):
        episodes = episodes.cut(options.episodes)
    first_rows, times, used = step_rows[episodes.starts], logged.times, logged.roles.by_role()
    return Log(
        episodes=attrs.evolve(episodes, times=None if times is None else times.values[first_rows]),
        observations=logged.observations.fields,
        actions=logged.actions.fields,
        observation_columns=tuple(logged.observations.columns),
        action_columns=tuple(logged.actions.columns),
        first_gap=first_gap,
        keyed=logged.roles.keyed,
        dated=times is not None and times.dated,
        utc_offsets=None if times is None or times.utc_offsets is None else times.utc_offsets[first_rows],
        groups=_groups(logged, first_rows, options.day_first),
        columns=used | {"unused": [n for n in logged.columns.names if not any(n in own for own in used.values())]},
        notes=boundaries.notes + notes,
    )


def _check_numbers(logged: LoggedRows, boundaries: Boundaries) -> str:
    """Return the place of the first missing reading."""
    kept = np.zeros(len(logged), bool)
    kept[boundaries.rows] = True
    acting = kept & ~logged.closing
    seen, following, actions = logged.observations, logged.next_observations, logged.actions
    first_gap = logged.require_numbers(seen.values, seen.source_of, kept, allow_blanks=True)
    logged.require_numbers(logged.rewards[:, None], lambda _: logged.roles.listed["reward"][0], acting)
    logged.require_numbers(actions.values, actions.source_of, acting)
    if following is not None:
        acting[boundaries.rows[boundaries.terminated]] = False  # what follows a terminal step does not matter
        gap = logged.require_numbers(following.values, following.source_of, acting, allow_blanks=True)
        first_gap = first_gap or gap
    return first_gap


def _episodes_of(logged: LoggedRows, boundaries: Boundaries) -> tuple[Episodes, Array, list[str]]:
    """The episodes, the table's row for each of their steps, and notes on what was left out."""
    rows, ends = boundaries.rows, np.flatnonzero(boundaries.last)
    row_counts, has_action = rows_per_episode(boundaries.last), ~logged.closing[rows[ends]]
    # An episode's last row is a step if its outcome is logged, or does not matter. Otherwise it only gives
    # the last observation.
    ends_in_step = has_action & (boundaries.terminated[ends] | (logged.next_observations is not None))
    lengths = row_counts - 1 + ends_in_step
    kept, outcome_unknown = lengths > 0, has_action & ~ends_in_step
    notes = _notes_on_losses(outcome_unknown, kept)

    copies = np.ones(len(rows), np.int64)
    copies[ends] = np.where(kept, 1 + ends_in_step, 0)  # a second copy holds the place of the outcome
    observations = logged.observations.values[np.repeat(rows, copies)]
    if logged.next_observations is not None:
        outcome_places = np.cumsum(copies)[ends[ends_in_step]] - 1
        outcomes = logged.next_observations.values[rows[ends[ends_in_step]]]
        not_needed = ~np.isfinite(outcomes) & boundaries.terminated[ends[ends_in_step], None]
        observations[outcome_places] = np.where(not_needed, observations[outcome_places], outcomes)

    is_step = ~boundaries.last
    is_step[ends] = ends_in_step
    step_rows = rows[is_step]
    trailing = np.where(outcome_unknown, logged.rewards[rows[ends]], 0)[kept]
    last_steps = np.cumsum(lengths[kept]) - 1
    episodes = Episodes(
        observations=observations,
        actions=logged.actions.values[step_rows],
        rewards=logged.rewards[step_rows],
        lengths=lengths[kept],
        terminated=boundaries.terminated[is_step][last_steps],
        trailing_rewards=trailing if trailing.any() else None,
    )
    return episodes, step_rows, notes


def _notes_on_losses(outcome_unknown: Array, kept: Array) -> list[str]:
    if not kept.any():
        raise InputError(
            "it holds no transition: each episode has one row, no next observation and no end. "
            'If each row is a decision of its own, set episodes = "rows" (--episodes)'
        )
    notes = []
    if count := (outcome_unknown & kept).sum():
        notes.append(
            f"{count:,} episodes stop without a terminal state or a last observation. The last row of each gives "
            "its last observation and counts towards its return, but is not a transition."
        )
    if count := (~kept).sum():
        notes.append(f"{count:,} episodes of a single row hold no transition, and are left out.")
    return notes


def _log_probs(logged: LoggedRows, step_rows: Array) -> Array | None:
    name = logged.roles.single("log_prob") or logged.roles.single("prob")
    if name is None or np.isnan(values := logged.columns.scalars(name).astype(np.float32)).all():
        return None
    is_step = np.zeros(len(logged), bool)
    is_step[step_rows] = True
    if "log_prob" not in logged.roles.listed:
        if (impossible := is_step & (values <= 0)).any():
            row = int(impossible.argmax())
            raise logged.fault(row, f"a probability must be above 0, not {values[row]:g}", name)
        values = np.log(values)
    logged.require_numbers(values[:, None], lambda _: name, is_step)
    return values[step_rows]


def _groups(logged: LoggedRows, first_rows: Array, day_first: bool | None) -> Array | None:
    """For each episode, the rank of its value in the column that a split goes by."""
    if (name := logged.roles.single("group")) is None:
        return None
    labels, codes = logged.columns.labels(name)
    if isinstance(labels[0], str):
        if all(map(DATE.match, labels)):
            dates = read_time_column(logged.columns, name, day_first).values[first_rows]
            return np.unique(dates, return_inverse=True)[1]
        _, firsts, merged = np.unique([label.casefold() for label in labels], return_index=True, return_inverse=True)
        labels, codes = [labels[number] for number in firsts], merged[codes]
    appearance = np.full(len(labels), len(first_rows))
    np.minimum.at(appearance, codes[first_rows], np.arange(len(first_rows)))
    return label_ranks(labels, appearance)[codes[first_rows]]
