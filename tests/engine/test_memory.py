import attrs
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import corlbench as cb
from corlbench.engine.memory import Memory
from corlbench.engine.sampling import draw_rows, weight_runs
from helpers import AS_IS, SPEC, STRATEGIES, algorithm, episodes, make_learner, train


@attrs.frozen
class BatchMeans(cb.Strategy):
    """Sums each batch's mean reward, which shows where its rows came from."""

    def init(self, part):
        return {"sum": torch.zeros(())}

    def after_step(self, part, state, gradient, change):
        return {"sum": state["sum"] + part.step.batch.reward.mean()}


def paying(reward, lengths):
    return episodes(lengths, rewards=np.repeat(np.broadcast_to(reward, len(lengths)), lengths).astype(np.float32))


def remembered_rewards(learner):
    return learner.state_dict()["memory"]["table"][:, -2].tolist()


def test_a_small_stage_does_not_waste_the_memory():
    learner, sizes = make_learner("iql", "replay", memory=100, updates=1), []
    for index, lengths in enumerate([(5,), (250, 250), (70, 430)], 1):
        train(learner, episodes(lengths), first=index)
        sizes.append(learner.measurements(None)["memory_transitions"].item())
    assert sizes == [5, 100, 100]


def test_ranking_by_return_keeps_the_best_of_all_stages_even_when_negative_or_cut_short():
    learner = make_learner("bc", STRATEGIES["replay"](rank="return"), memory=6, updates=1)
    train(learner, paying([-5, -1, -3], [4, 4, 4]))
    assert remembered_rewards(learner) == [-1] * 4 + [-3] * 2
    # The half-kept episode still counts as −12, not as the −6 of the half that is left.
    train(learner, paying([-2, -9], [4, 4]), first=2)
    assert remembered_rewards(learner) == [-1] * 4 + [-2] * 2


def test_ranking_by_q_follows_the_critic_not_the_return():
    # With no discount Q is the reward, so the short episode has the best Q and the worst return.
    data = paying([1, 3, 1], [20, 4, 20])
    data.observations[21:26] += 6
    learner = make_learner(algorithm("iql", discount=0, learning_rate=0.02), "replay", trajectories=1, updates=100)
    train(learner, data)
    assert remembered_rewards(learner) == [3] * 4


def test_the_reservoir_keeps_every_episode_equally_often():
    seeds, counts = range(300), np.zeros(12)
    memory = Memory(seeds, SPEC, "cpu")
    for stage, numbers in enumerate([range(2), range(2, 9), range(9, 12)], 1):
        memory.open_stage(stage, paying(numbers, [1] * len(numbers)), AS_IS)
        memory.close_stage([memory.pool(i, None).lottery() for i in seeds], cb.Budget(memory_trajectories=4))
    for kept in memory.state_dict()["kept"]:
        counts[memory.state_dict()["table"][kept["starts"], -2].long()] += 1
    assert counts.sum() == 4 * 300
    assert stats.chisquare(counts).pvalue > 0.01


@pytest.mark.parametrize(
    ("strategy", "share"), [("naive", 0), ("agem", 0), ("replay", 0.5), ("joint", 0.2), ("replay-cloning", 0)]
)
def test_the_share_of_a_batch_that_is_old_data(strategy, share):
    learner = make_learner("iql", strategy, BatchMeans(), updates=40, memory=10)
    state = train(learner, paying(1, [20]), paying(0, [80]))
    assert state["actor/strategy1/sum"].item() / 40 - 1 == pytest.approx(share, abs=0.06 * bool(share))


def test_past_data_is_gone_unless_a_strategy_needs_it():
    sizes = {}
    for strategy in ("naive", "ewc", "replay", "joint"):
        train(learner := make_learner("iql", strategy, memory=30, updates=1))
        sizes[strategy] = len(remembered_rewards(learner))
    assert sizes == {"naive": 0, "ewc": 0, "replay": 30, "joint": 120}


def test_loss_weights_scale_each_rows_loss_with_their_sign():
    @attrs.frozen
    class Reversed(cb.Strategy):
        def loss_weights(self, pool):
            return np.full(pool.lengths.sum(), -2.0)

    plain, weighted = (train(make_learner("bc", s, updates=1), episodes()) for s in ("naive", Reversed()))
    torch.testing.assert_close(weighted["actor/momentum"], -2 * plain["actor/momentum"])


@given(st.lists(st.sampled_from([0.0, 0.5, 1.0, 7.0]), min_size=1, max_size=30).filter(any))
def test_rows_are_drawn_in_proportion_to_their_weights(weights):
    weights, grid = np.array(weights), np.append(np.arange(20_000) / 20_000, np.nextafter(1, 0))
    counts = np.bincount(draw_rows(weight_runs(weights), grid), minlength=len(weights))
    np.testing.assert_allclose(counts / len(grid), weights / weights.sum(), atol=2e-4)
    assert not counts[weights == 0].any()


@given(
    st.lists(st.lists(st.integers(1, 9), min_size=1, max_size=5), min_size=1, max_size=4),
    st.integers(0, 40),
    st.none() | st.integers(0, 6),
)
def test_each_seeds_memory_is_full_within_budget_and_holds_true_rows(stages, transitions, trajectories):
    memory, seen = Memory((0, 1), SPEC, "cpu"), 0
    for index, lengths in enumerate(stages, 1):
        rows = [(index, number, step) for number, length in enumerate(lengths) for step in range(length + 1)]
        memory.open_stage(index, episodes(lengths, observations=np.array(rows)), AS_IS)
        budget = cb.Budget(memory_transitions=transitions, memory_trajectories=trajectories)
        memory.close_stage([memory.pool(i, None).lottery() for i in (0, 1)], budget)
        seen += sum(lengths)
        for kept in memory.state_dict()["kept"]:
            if trajectories is None:
                assert kept["lengths"].sum() == min(seen, transitions)
            else:
                assert kept["lengths"].sum() <= transitions and len(kept["lengths"]) <= trajectories
            columns = (kept[name].tolist() for name in ("starts", "stages", "numbers", "lengths"))
            for start, stage, number, length in zip(*columns, strict=True):
                held = memory.state_dict()["table"][start : start + length, :3]
                assert held.tolist() == [[stage, number, t] for t in range(length)]
