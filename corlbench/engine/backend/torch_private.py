"""Every use of what torch does not promise to keep, each with its reason.

tests/engine/backend/test_torch_private.py has a test for each, which fails if torch changes it.
"""

import logging
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any
from unittest import mock

import torch
from torch import Tensor
from torch.fx import GraphModule, Node

CONVERT = torch.ops.aten._to_copy.default
"""What `Tensor.to` is recorded as."""
LOG_SOFTMAX = torch.ops.aten._log_softmax.default
"""What `log_softmax` is recorded as."""
RESHAPE_OF_PRODUCT = torch.ops.aten._unsafe_view.default
"""What `matmul` records when it reshapes its own result."""

COMPILER_OPTIONS = {
    "compile_threads": 1,  # a worker has one core
    "cpp.enable_floating_point_contract_flag": "fast",  # use fused multiply-adds
    "emulate_precision_casts": True,  # keep the rounding that bf16 asks for
    # These about halve the time to compile. The wrapper only calls the kernels, which stay optimised.
    "aot_inductor.compile_wrapper_opt_level": "O0",
    "aot_inductor.enable_line_tables": False,
    "aot_inductor.precompile_headers": False,
    "pattern_matcher": False,
    "cpp.vec_isa_ok": True,  # trust the processor's flags, with no trial builds
}


def record(function: Callable[..., Any], tensors: Sequence[Tensor]) -> GraphModule:
    """The operations of a call, without running it. Nothing public records through both `vmap` and `grad`."""
    from torch.fx.experimental.proxy_tensor import make_fx

    # A module's constants are real tensors among the stand-ins.
    return make_fx(function, tracing_mode="fake", _allow_non_fake_inputs=True)(*tensors)


def writes_in_place(node: Node) -> bool:
    """Only an operation's schema says so for all of them."""
    schema = getattr(node.target, "_schema", None)
    return schema is not None and schema.is_mutable


def is_view(node: Node) -> bool:
    """Whether its result shares the memory of its input."""
    return getattr(node.target, "is_view", False)


def stand_in(tensor: Tensor, beside: Node) -> Tensor:
    """A tensor without data, as a graph's nodes have. The compiler refuses a graph whose stand-ins have two makers."""
    return beside.meta["val"].fake_mode.from_tensor(tensor)


def build_library(graph: GraphModule, tensors: Sequence[Tensor], path: Path) -> Path:
    """Compile to a shared library. The public way needs `torch.export`, and unpacks an archive at each load."""
    from torch._inductor import aot_compile
    from torch._inductor.codegen.cpp import CppScheduling

    logging.getLogger("torch.utils.cpp_extension").setLevel(logging.ERROR)  # it warns that there is no GPU
    # Fusing outer loops gains nothing on one thread, and fails on some graphs that update their inputs in place.
    unfused = mock.patch.object(CppScheduling, "can_fuse_vertical_outer_loop", lambda *_: False)
    options = COMPILER_OPTIONS | {"aot_inductor.output_path": str(path)}
    with unfused, warnings.catch_warnings(action="ignore"):
        return Path(str(aot_compile(graph, tuple(tensors), options=options)))


def load_library(path: Path) -> Callable[[list[Tensor]], object]:
    """The library's function. The public wrapper rearranges its arguments in Python at each call."""
    return torch._C._aoti.AOTIModelContainerRunnerCpu(str(path), 1).run
