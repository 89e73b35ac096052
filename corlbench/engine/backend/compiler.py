"""From a flat graph of tensor operations to machine code."""

import contextlib
import functools
import logging
import tempfile
import warnings
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.fx import GraphModule

from corlbench.core.learner import Mode
from corlbench.engine.backend import torch_private
from corlbench.engine.backend.graphs import bind, lift_numbers
from corlbench.util.errors import summary
from corlbench.util.files import cache_folder, checksum, digest, file_checksum, is_out_of_room, lock, write_bytes

log = logging.getLogger("corlbench")
Call = Callable[[], object]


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
    """Record `call` as a CUDA graph if it can be, so that an update costs one launch. `tensors` keep their values."""
    saved, recording = [tensor.to("cpu") for tensor in tensors], torch.cuda.CUDAGraph()
    try:
        _record(call, recording)
    except RuntimeError as error:
        log.warning("Training without a CUDA graph, which is several times slower: %s", summary(error))
        return call
    finally:
        for tensor, value in zip(tensors, saved, strict=True):
            tensor.copy_(value)

    def replay(_: Call = call) -> None:  # holds on to the call, whose tensors the recording reads
        recording.replay()

    return replay


def _record(call: Call, recording: torch.cuda.CUDAGraph) -> None:
    stream = torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    try:
        with torch.cuda.stream(stream):
            call()  # libraries set themselves up in the first call, which a graph cannot hold
            # A failed recording leaves torch's generators unusable, so find the usual cause beforehand.
            with _waiting_refused():
                call()
    finally:
        stream.synchronize()
    with torch.cuda.graph(recording, stream=stream):
        call()


@contextlib.contextmanager
def _waiting_refused() -> Iterator[None]:
    before = torch.cuda.get_sync_debug_mode()
    with warnings.catch_warnings(action="ignore"):  # that this mode is a prototype
        torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode(before)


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
        torch_private.COMPILER_OPTIONS,
    ]
    library = cache_folder("compiled") / f"{digest(identity)}.so"
    stated = library.with_suffix(".checksum")
    with lock(library):
        # Loading a damaged library can crash the process.
        if not (library.exists() and stated.exists() and stated.read_bytes() == file_checksum(library).encode()):
            with tempfile.TemporaryDirectory() as workshop:
                built = torch_private.build_library(graph, tensors, Path(workshop, "update.so")).read_bytes()
            write_bytes(library, built)
            write_bytes(stated, checksum(built).encode())
    return functools.partial(torch_private.load_library(library), list(tensors))


def _constant(graph: Any, name: str) -> object:
    return functools.reduce(getattr, name.split("."), graph).tolist()
