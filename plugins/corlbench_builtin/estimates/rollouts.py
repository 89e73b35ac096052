"""The estimate for long logs: the policy's return in learned models of the world.

Its self-test plays copies of the logging policies in the same models, and compares that with what they really earned.
"""

import functools
from collections.abc import Callable

import attrs
import numpy as np
import torch
from torch import Tensor

import corlbench as cb
from corlbench_builtin.estimates.behaviour import Behaviour, groups_of_stages
from corlbench_builtin.estimates.dynamics import MEMBERS, Dynamics, inputs_of
from corlbench_builtin.estimates.estimator import Estimate, Estimator
from corlbench_builtin.estimates.evidence import evenly_by_return, steps_paid

Act = Callable[[Tensor], Tensor]
"""From standardised states [policies, rollouts, ·] to action features."""

_STEPS, _LEAST_STARTS, _MOST_STARTS = 16_000, 16, 256
"""Each member plays a policy for about this many steps, from this many starts."""
_CHECK_EVERY = 8
_LESSER_NOISE = (0.75, 0.5)
_LEAST_COVERAGE = 0.5
_LEAST_TRANSITIONS = 500
_MOST_MISS = 0.25
"""Of a logging policy's return, as a share of the range of the logged returns."""


@attrs.frozen(eq=False)
class _Played:
    returns: cb.Array
    """[policies, members, starts]"""
    coverage: cb.Array


def _misses(test: dict[str, cb.Array]) -> cb.Array:
    """For each logging policy, by how much more than chance the models miss its return."""
    return np.abs(test["predicted"] - test["earned"]) - 2 * test["noise"]


class ModelRollouts(Estimator):
    name = "model"
    most_uncertainty = 0.1

    def fit(self, report: Callable[[float], None]) -> dict[str, cb.Array]:
        evidence = self.evidence
        dynamics = Dynamics.fit(evidence, lambda done: report(0.8 * done))
        behaviour = Behaviour.fit(evidence, lambda done: report(0.8 + 0.1 * done))
        held = inputs_of(evidence, evidence.held)[:: 1 + evidence.held.transitions // 20_000]
        usual = np.quantile(dynamics.disagreement(held).numpy(), 0.99)
        test = self._test(dynamics, behaviour)
        # The networks' own error, played as noise, topples a robot that would have stayed up. So take less noise
        # for as long as that brings the logging policies clearly nearer to what they earned.
        for share in _LESSER_NOISE:
            if not _misses(test).max() > 0:
                break
            calmer = attrs.evolve(dynamics, noise_share=share)
            retest = self._test(calmer, behaviour)
            if not _misses(retest).max() < _misses(test).max():
                break
            dynamics, test = calmer, retest
        return dynamics.arrays() | {"usual_disagreement": np.array(usual)} | test

    def doubt(self) -> str:
        if (transitions := self.evidence.fitted.transitions) < _LEAST_TRANSITIONS:
            return f"{transitions:,} transitions are too few to learn a model from, and it takes {_LEAST_TRANSITIONS}"
        test = self.fitted()
        misses = _misses(test)
        worst = misses.argmax()
        if not misses[worst] <= _MOST_MISS * self._range + 1e-6 * abs(test["earned"][worst]):
            predicted, earned = test["predicted"][worst], test["earned"][worst]
            return f"the model gives {predicted:,.4g} for a logging policy that earned {earned:,.4g}"
        return ""

    def estimate(self, policy: cb.Policy) -> list[Estimate]:
        evidence, test = self.evidence, self.fitted()

        def act(states: Tensor) -> Tensor:
            actions = policy.act(evidence.states.undo(states))
            return evidence.action_features(actions.reshape(-1, *actions.shape[2:])).unflatten(0, states.shape[:2])

        starts = self._starts(np.arange(len(evidence.held)))
        usual = test["usual_disagreement"].item()
        played = self._play(self._dynamics, act, len(policy.seeds), starts, usual, policy.episodic)
        by_return, estimates = np.argsort(test["predicted"]), []
        for returns, coverage in zip(played.returns, played.coverage, strict=True):
            value, of_members = returns.mean(), returns.mean(1).std(ddof=1)
            of_starts = returns.mean(0).std() / np.sqrt(len(np.unique(starts)))
            # The models are taken to be as far out as they were for the logging policies that earn about as much.
            of_test = np.interp(
                value, test["predicted"][by_return], np.abs(test["predicted"] - test["earned"])[by_return]
            )
            error = float(np.linalg.norm([of_members, of_starts, of_test]))
            scale = max(self._range, abs(value - evidence.held.returns.mean()))
            estimates.append(
                Estimate(
                    value=value,
                    error=error,
                    gain_error=np.hypot(error, evidence.standard_error(evidence.held.returns)),
                    coverage=coverage,
                    uncertainty=of_members / scale if scale > 1e-6 * abs(value) else 0.0,
                    supported=coverage >= _LEAST_COVERAGE,
                )
            )
        return estimates

    @functools.cached_property
    def _dynamics(self) -> Dynamics:
        return Dynamics.from_arrays(self.evidence, self.fitted())

    @functools.cached_property
    def _range(self) -> float:
        return float(np.ptp(np.append(self.evidence.fitted.returns, self.evidence.held.returns)))

    def _test(self, dynamics: Dynamics, behaviour: Behaviour) -> dict[str, cb.Array]:
        """For each group of stages: its return in the models and in truth, and the standard error of their gap."""
        evidence, lines = self.evidence, []
        groups = groups_of_stages(evidence)[evidence.held_stages]
        low, high = evidence.action_features(evidence.fitted.actions).aminmax(dim=0)
        generator = torch.Generator().manual_seed(0)

        def act(group: int, states: Tensor) -> Tensor:
            actions = behaviour.sample(states[0], np.full(states.shape[1], group), generator)
            return (actions if evidence.spec.discrete else actions.clamp(low, high))[None]

        for group in np.unique(groups):
            episodes = np.flatnonzero(groups == group)
            starts, earned = self._starts(episodes), evidence.held.returns[episodes]
            predicted = self._play(dynamics, functools.partial(act, group), 1, starts, np.inf).returns
            noise = np.hypot(earned.std() / np.sqrt(len(earned)), predicted.std() / np.sqrt(predicted.size))
            lines.append((predicted.mean(), earned.mean(), noise))
        return dict(zip(("predicted", "earned", "noise"), np.transpose(lines), strict=True))

    def _starts(self, episodes: cb.Array) -> cb.Array:
        """The held-out episodes to start from. Where there are few, some come twice."""
        count = int(np.clip(_STEPS // self.evidence.horizon, _LEAST_STARTS, _MOST_STARTS))
        return episodes[evenly_by_return(self.evidence.held.returns[episodes], count)]

    def _play(
        self,
        dynamics: Dynamics,
        act: Act,
        policies: int,
        starts: cb.Array,
        usual: float,
        episodic: cb.Episodic | None = None,
    ) -> _Played:
        """Every policy and member meets the same starts and the same noise. Tensors are [members, policies, starts]."""
        evidence, held = self.evidence, self.evidence.held
        first = evidence.states(held.observations[held.starts[starts] + starts])
        states = first.expand(MEMBERS, policies, *first.shape)
        # An episode that was cut off gives its policy as many steps as the logging policy had.
        allowed = torch.from_numpy(np.where(held.terminated, evidence.horizon, steps_paid(held))[starts])
        alive = torch.ones(states.shape[:3], dtype=torch.float64)
        returns, checked, covered = torch.zeros_like(alive), torch.zeros(policies), torch.zeros(policies)
        generator = torch.Generator().manual_seed(0)
        if episodic:
            episodic.begin(np.tile(np.arange(MEMBERS * len(starts)), (policies, 1)))
        for step in range(evidence.horizon):
            by_policy = act(states.transpose(0, 1).flatten(1, 2))
            actions = by_policy.unflatten(1, (MEMBERS, -1)).transpose(0, 1)
            if step % _CHECK_EVERY == 0:
                member = step // _CHECK_EVERY % MEMBERS  # one member's rollouts at a time are enough
                weights = alive[member].float()
                checked += weights.sum(1)
                covered += (weights * self._is_familiar(dynamics, states[member], actions[member], usual)).sum(1)
            states, rewards, ends = dynamics.step(states, actions, torch.randn(first.shape, generator=generator))
            if episodic:
                episodic.observe(rewards.transpose(0, 1).flatten(1).numpy())
            returns += alive * rewards
            alive *= (1 - ends) * (step + 1 < allowed)
            alive[alive < 1e-4] = 0
            if not alive.any():
                break
        return _Played(returns.transpose(0, 1).numpy(), (covered / checked).numpy())

    def _is_familiar(self, dynamics: Dynamics, states: Tensor, actions: Tensor, usual: float) -> Tensor:
        agreed = dynamics.disagreement(torch.cat([states, actions], -1).flatten(0, 1)).view(states.shape[:2]) <= usual
        return agreed & (actions @ self._logged_actions > 0) if self.evidence.spec.discrete else agreed

    @functools.cached_property
    def _logged_actions(self) -> Tensor:
        return self.evidence.action_features(np.unique(self.evidence.fitted.actions)).amax(0)
