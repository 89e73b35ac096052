import torch

from corlbench.engine.backend.graphs import aten, count_in_floats, trace


def test_the_gradient_of_a_minimum_counts_its_ties_in_floats():
    values = torch.tensor([[1.0, 5.0, 2.0], [1.0, 4.0, 2.0], [3.0, 6.0, 2.0]])
    graph = count_in_floats(trace(torch.func.grad(lambda own: own.amin(0).sum()), [values]))
    (count,) = graph.graph.find_nodes(op="call_function", target=aten.sum.dim_IntList)
    assert count.kwargs == {"dtype": torch.float32}
    assert torch.equal(graph(values), torch.tensor([[1 / 2, 0, 1 / 3], [1 / 2, 1, 1 / 3], [0, 0, 1 / 3]]))


def test_a_count_that_has_another_use_stays_whole_there():
    def share_and_count(values):
        count = (values > 0).sum(0)
        return values / count, count

    values = torch.tensor([2.0, -1.0, 4.0])
    share, count = count_in_floats(trace(share_and_count, [values]))(values)
    assert share.tolist() == [1, -0.5, 2]
    assert count.dtype == torch.int64
