"""What we use of torch's private API still does what we use it for."""

import re
from pathlib import Path

import pytest
import torch

import corlbench
from corlbench.engine.backend import torch_private
from corlbench.engine.backend.torch_private import record


def operations(function, *tensors):
    return [node for node in record(function, tensors).graph.nodes if node.op == "call_function"]


def test_recording_runs_nothing_and_sees_through_vmap_and_grad():
    constant, values = torch.tensor([1.0, 2.0]), torch.ones(3, 2)

    def step(weights):
        return weights.sub_(torch.vmap(torch.func.grad(lambda row: (constant * row**2).sum()))(weights))

    graph = record(step, [values])
    assert values.tolist() == [[1, 1]] * 3
    assert graph(values).tolist() == [[-1, -3]] * 3


def test_writes_and_views_are_told_from_other_operations():
    nodes = operations(lambda x: x.copy_(x.t().exp()), torch.ones(2, 2))
    assert [torch_private.is_view(node) for node in nodes] == [True, False, False]
    assert [torch_private.writes_in_place(node) for node in nodes] == [False, False, True]


def test_the_names_of_recorded_operations():
    assert operations(lambda x: x.to(torch.float64), torch.ones(2))[0].target is torch_private.CONVERT
    product = operations(torch.matmul, torch.ones(2, 3, 4), torch.ones(4, 5))
    assert product[-1].target is torch_private.RESHAPE_OF_PRODUCT


def test_a_stand_in_has_the_shape_of_its_tensor_and_the_maker_of_its_graph():
    (node,) = operations(torch.exp, torch.ones(2))
    made = torch_private.stand_in(torch.ones(5), beside=node)
    assert made.shape == (5,) and made.fake_mode is node.meta["val"].fake_mode


def test_the_compiler_has_our_options_and_the_method_that_we_replace():
    from torch._inductor import config
    from torch._inductor.codegen.cpp import CppScheduling

    assert torch_private.COMPILER_OPTIONS.keys() <= config.get_config_copy().keys()
    assert callable(CppScheduling.can_fuse_vertical_outer_loop)


@pytest.mark.slow
def test_a_library_updates_its_inputs_in_place(tmp_path):
    def triple(values):
        values.copy_(3 * values)
        return ()

    values = torch.ones(4)
    library = torch_private.build_library(record(triple, [values]), [values], tmp_path / "triple.so")
    torch_private.load_library(library)([values])
    assert values.tolist() == [3] * 4


def test_no_other_module_uses_it():
    root = Path(corlbench.__file__).parents[1]
    private = re.compile(r"torch(\.\w+)*\._[a-zA-Z]|aten\._|torch\.fx\.experimental|\b_schema\b|fake_mode")
    sources = [*root.glob("corlbench/**/*.py"), *root.glob("plugins/**/*.py")]
    assert [path.name for path in sources if private.search(path.read_text("utf-8"))] == ["torch_private.py"]
