"""A method with a loop of its own, on a stream that drifts and that its policy collects, using only public names."""

import attrs
import gymnasium as gym
import numpy as np
import pytest
import torch

import corlbench as cb


@attrs.frozen(kw_only=True)
class SwappingBandit(cb.Stream):
    """Each stage is one pull per seed. The paying arm swaps half way through."""

    episodes: int

    def __len__(self):
        return self.episodes

    @property
    def spec(self):
        return cb.Spec(gym.spaces.Box(0, 1, (1,)), gym.spaces.Discrete(2), on_policy=True, horizon=1)

    def pay(self, index, arms):
        return (arms == (index > self.episodes // 2)).astype(float)

    def stage(self, index, policy):
        draws = np.array([cb.random_generator(seed, "pull", index).random() for seed in policy.seeds])
        arms = policy.act(draws[:, None, None])[..., None]
        blank = np.zeros(arms.shape)
        return cb.Stage(index, cb.Rollouts(blank[..., None], arms, self.pay(index, arms), blank, blank == 0))

    def evaluate(self, index, policy, episodes):
        draws = np.broadcast_to((np.arange(episodes)[:, None] + 0.5) / episodes, (len(policy.seeds), episodes, 1))
        paid = self.pay(index, policy.act(draws))
        return {"return": paid, "oracle": np.ones_like(paid)}


class OnlineGradient(cb.Learner):
    def __init__(self, seeds, rate):
        self.logits, self.rate = torch.zeros(len(seeds)), rate

    def learn(self, stage):
        arms, rewards = torch.tensor(np.array([stage.episodes.actions, stage.episodes.rewards]))[..., 0, 0]
        self.logits = (self.logits + self.rate * (rewards - 0.5) * (arms - self.logits.sigmoid())).clamp(-3, 3)

    def act(self, observations):
        return (observations[..., 0] < self.logits.sigmoid().numpy()[:, None]).astype(int)

    def state_dict(self):
        return {"logits": self.logits}

    def load_state_dict(self, state):
        self.logits = state["logits"]


@attrs.frozen(kw_only=True)
class Online(cb.Method):
    rate: float = 4.0

    def learner(self, setup):
        return OnlineGradient(setup.seeds, self.rate)


class Plugin:
    @cb.hookimpl
    def corlbench_algorithms(self):
        return {"online": Online}

    @cb.hookimpl
    def corlbench_scenarios(self):
        return {"swapping": SwappingBandit}

    @cb.hookimpl
    def corlbench_metrics(self):
        return {"shortfall": cb.Metric(lambda rows: (rows["oracle"] - rows["return"]).mean(), higher_is_better=False)}


def run(out, **options):
    scenario = {
        "algorithms": [{"name": "online", "sweep": {"rate": [0, 4]}}],
        "metrics": ["shortfall"],
        "stream": {"kind": "swapping", "episodes": 200},
        "evaluation": {"episodes": 10},
    }
    return cb.run(scenario, out, seeds=6, plugins=[Plugin()], workers=1, progress=False, **options)


def test_it_tracks_the_drift_through_the_same_runner_and_leaderboard(tmp_path):
    board = run(tmp_path).leaderboard
    assert board["params"].tolist() == ["rate=4", "rate=0"]
    assert board["shortfall"][0] < 0.25 and board["shortfall"][1] == 0.5


def test_methods_and_streams_that_do_not_fit_are_refused(tmp_path):
    with pytest.raises(cb.InputError, match="strategies cannot act on"):
        run(tmp_path, strategies=["ewc"])
    with pytest.raises(cb.InputError, match="does not say how its episodes end"):
        run(tmp_path, algorithms=["iql"])
