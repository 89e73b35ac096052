import pytest

import corlbench as cb
from corlbench_builtin.streams.datasets import DatasetStream, StageEntry

RANDOM = StageEntry(generate="random", transitions=1200, shards=3)


def hashes(stream):
    return [stage["hash"] for stage in stream.prepare(lambda *_: None)["stages"]]


def test_a_repeated_source_is_the_same_data_and_order_rearranges_shards():
    plain = hashes(DatasetStream(env="Pendulum-v1", stages=(RANDOM, RANDOM)))
    assert len(set(plain)) == 3 and plain[:3] == plain[3:]
    assert hashes(DatasetStream(env="Pendulum-v1", stages=(RANDOM,), order=(3, 1))) == [plain[2], plain[0]]


def test_a_minari_stage_can_take_the_first_episodes_of_a_dataset():
    generated = hashes(DatasetStream(env="Pendulum-v1", stages=(RANDOM,)))
    name = cb.data.GeneratedData("Pendulum-v1", "random", 1200).dataset.id
    assert hashes(DatasetStream(env="Pendulum-v1", stages=(StageEntry(minari=name, transitions=400),))) == generated[:1]
    with pytest.raises(cb.InputError, match="asks for 5,000 transitions of 1,200"):
        hashes(DatasetStream(env="Pendulum-v1", stages=(StageEntry(minari=name, transitions=5000),)))
