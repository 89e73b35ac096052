"""The environments that ship with corlbench. `WORLDS` holds those that drift from episode to episode."""

from corlbench_builtin.worlds.diabetes import Diabetes
from corlbench_builtin.worlds.reacher import Reacher
from corlbench_builtin.worlds.recommender import Recommender, SeasonalRecommender
from corlbench_builtin.worlds.world import World

WORLDS: dict[str, type[World]] = {
    "corlbench/Recommender-v0": Recommender,
    "corlbench/SeasonalRecommender-v0": SeasonalRecommender,
    "corlbench/Reacher-v0": Reacher,
    "corlbench/Diabetes-v0": Diabetes,
}
