"""From a flat graph of tensor operations to machine code."""

import functools
import logging
import tempfile
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any
from unittest import mock

import torch
from torch import Tensor
from torch.fx import GraphModule

from corlbench.engine.graphs import bind, lift_numbers
from corlbench.errors import summary
from corlbench.files import cache_folder, checksum, digest, file_checksum, is_out_of_room, lock, write_bytes
from corlbench.protocols import Mode

log = logging.getLogger("corlbench")
Call = Callable[[], object]

_CPU_OPTIONS = {
    "compile_threads": 1,
    "cpp.enable_floating_point_contract_flag": "fast",
    "emulate_precision_casts": True,  # keep the rounding that bf16 asks for
}


def compile_graph(graph: GraphModule, tensors: Sequence[Tensor]) -> tuple[Call, Mode]:
    """A compiled call of `graph` on these very tensors, or an uncompiled one if compiling fails; and which it is."""
    tensors = [*tensors, *lift_numbers(graph, tensors[0].device)]
    try:
        return (_compile_in_process if tensors[0].is_cuda else _compile_to_library)(graph, tensors), "compiled"
    except Exception as error:
        if is_out_of_room(error):
            raise
        log.warning("Training uncompiled, which is several times slower. Compiling failed: %s", summary(error))
        return bind(graph, tensors), "stacked"


def capture_on_gpu(call: Call, tensors: Sequence[Tensor]) -> Call:
    """Record `call` as a CUDA graph, so that an update costs one launch. `tensors` keep their values."""
    saved = [tensor.clone() for tensor in tensors]
    warm_up = torch.cuda.Stream()
    warm_up.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(warm_up):
        for _ in range(3):
            call()
    torch.cuda.current_stream().wait_stream(warm_up)
    recording = torch.cuda.CUDAGraph()
    with torch.cuda.graph(recording):
        call()
    for tensor, value in zip(tensors, saved, strict=True):
        tensor.copy_(value)

    def replay(_: Call = call) -> None:  # holds on to the call, whose tensors the recording reads
        recording.replay()

    return replay


def _compile_in_process(graph: GraphModule, tensors: Sequence[Tensor]) -> Call:
    # Each graph's `forward` is a code object of its own, so many cells never reach the recompile limit.
    compiled = torch.compile(graph.forward, dynamic=False, fullgraph=True)
    compiled(*(tensor.clone() for tensor in tensors))  # compiling is lazy: fail here, and on copies
    return functools.partial(compiled, *tensors)


def _compile_to_library(graph: GraphModule, tensors: Sequence[Tensor]) -> Call:
    """Compile ahead of time. An update then runs no Python, and a later process loads it in milliseconds."""
    identity = [
        graph.code,
        [(tensor.shape, str(tensor.dtype)) for tensor in tensors],
        [_constant(graph, node.target) for node in graph.graph.find_nodes(op="get_attr")],
        torch.__version__,
        dict(torch.cpu.get_capabilities()),
        _CPU_OPTIONS,
    ]
    library = cache_folder("compiled") / f"{digest(identity)}.so"
    stated = library.with_suffix(".checksum")
    with lock(library):
        # Loading a damaged library can crash the process.
        if not (library.exists() and stated.exists() and stated.read_bytes() == file_checksum(library).encode()):
            with tempfile.TemporaryDirectory() as workshop:
                built = Path(_build(graph, tensors, Path(workshop, "update.so"))).read_bytes()
            write_bytes(library, built)
            write_bytes(stated, checksum(built).encode())
    runner = torch._C._aoti.AOTIModelContainerRunnerCpu(str(library), 1)
    return functools.partial(runner.run, list(tensors))


def _build(graph: GraphModule, tensors: Sequence[Tensor], path: Path) -> str:
    from torch._inductor import aot_compile
    from torch._inductor.codegen.cpp import CppScheduling

    logging.getLogger("torch.utils.cpp_extension").setLevel(logging.ERROR)  # it warns that there is no GPU
    # Fusing outer loops gains nothing on one thread, and fails on some graphs that update their inputs in place.
    unfused = mock.patch.object(CppScheduling, "can_fuse_vertical_outer_loop", lambda *_: False)
    with unfused, warnings.catch_warnings(action="ignore"):
        return str(aot_compile(graph, tuple(tensors), options=_CPU_OPTIONS | {"aot_inductor.output_path": str(path)}))


def _constant(graph: Any, name: str) -> object:
    return functools.reduce(getattr, name.split("."), graph).tolist()
