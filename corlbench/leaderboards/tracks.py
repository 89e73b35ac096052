"""ROOT/site.toml, which says what the site's first page shows."""

import fnmatch
from collections.abc import Sequence
from pathlib import Path

import attrs

from corlbench.leaderboards.boards import Board
from corlbench.scenario.loading import parse_toml
from corlbench.util.errors import InputError, at, did_you_mean
from corlbench.util.settings import build


@attrs.frozen(kw_only=True)
class Track:
    title: str
    question: str = ""
    boards: tuple[str, ...]
    """Their names, in which * stands for any letters."""
    ranking: bool = False
    """Whether to rank the methods over all of them."""
    figure: tuple[str, ...] = ("*",)
    """Those of its boards that its figure shows."""


@attrs.frozen(kw_only=True)
class Contents:
    title: str = "corlbench leaderboards"
    introduction: str = ""
    submitting: str = "Then send the new folder under submissions, with the changed boards, to this site's keepers."
    tracks: tuple[Track, ...] = ()


def matching(patterns: Sequence[str], boards: Sequence[Board]) -> list[Board]:
    """In the patterns' order."""
    by_name = {board.name: board for board in boards}
    names = [name for pattern in patterns for name in by_name if fnmatch.fnmatchcase(name.lower(), pattern.lower())]
    return [by_name[name] for name in dict.fromkeys(names)]


def read_contents(root: Path, boards: Sequence[Board]) -> Contents:
    """With a last track for the boards that no other has."""
    path = root / "site.toml"
    with at(path):
        contents = build(Contents, parse_toml(path) if path.exists() else {})
        for number, track in enumerate(contents.tracks, 1):
            for key, among in {"boards": boards, "figure": matching(track.boards, boards)}.items():
                for pattern in getattr(track, key):
                    if not matching([pattern], among):
                        hint = did_you_mean(pattern, [board.name for board in among])
                        raise InputError(f"tracks: item {number}: {key}: there is no board {pattern!r}.{hint}")
    placed = matching([pattern for track in contents.tracks for pattern in track.boards], boards)
    rest = Track(title="Other boards" if placed else "Boards", boards=tuple(b.name for b in boards if b not in placed))
    return attrs.evolve(contents, tracks=(*contents.tracks, rest)) if rest.boards else contents
