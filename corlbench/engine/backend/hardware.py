"""What this machine can do, and setting a process up to use it."""

import contextlib
import ctypes
import os
import platform
import shutil
import subprocess
from collections.abc import Iterator
from typing import Any

import psutil
import threadpoolctl
import torch

from corlbench.core.learner import Precision
from corlbench.nn.modules import Arithmetic
from corlbench.util.errors import InputError, unknown

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4
_UNSEEN_GPU_BYTES = 16 * 2**30
_LITTLE_USE = 0.1


def choose_device(request: str) -> str:
    if request not in ("auto", "cpu", "cuda"):
        raise unknown("device", request, ("auto", "cpu", "cuda"))
    if request == "cuda" and not torch.cuda.is_available():
        cause = "finds no GPU" if torch.version.cuda else "was built without CUDA"
        raise InputError(f"--device cuda: torch {torch.__version__} {cause}. Use --device cpu or auto.")
    return "cuda" if request != "cpu" and torch.cuda.is_available() else "cpu"


def gpu_ids() -> list[str]:
    """What CUDA_VISIBLE_DEVICES must be for a process to see just one of the GPUs that this one sees."""
    count, visible = torch.cuda.device_count(), os.environ.get("CUDA_VISIBLE_DEVICES")
    return visible.split(",")[:count] if visible else list(map(str, range(count)))


def has_bf16(device: str) -> bool:
    """Whether the hardware itself multiplies in bf16."""
    if device == "cuda":  # a login node plans for a GPU that it does not have, and assumes a modern one
        return not torch.cuda.is_available() or torch.cuda.is_bf16_supported(including_emulation=False)
    capabilities = torch.cpu.get_capabilities()
    return bool(capabilities.get("avx512_bf16") or capabilities.get("amx_bf16"))


def arithmetic_for(precision: Precision, device: str) -> Arithmetic:
    return "emulated-bf16" if precision == "bf16" and not has_bf16(device) else precision


def device_name(device: str) -> str:
    if device == "cuda":
        return torch.cuda.get_device_name() if torch.cuda.is_available() else "GPU"
    return str(torch.cpu.get_capabilities().get("cpu_name") or platform.machine())


def memory_bytes(device: str) -> int:
    """On a GPU, all of it while others use little, so that plans do not change from run to run; else what is free."""
    if device != "cuda":
        return psutil.virtual_memory().total
    if not torch.cuda.is_available():
        return _UNSEEN_GPU_BYTES
    total = min(torch.cuda.get_device_properties(gpu).total_memory for gpu in range(torch.cuda.device_count()))
    used = max((int(mib) * 2**20 for mib in _ask_driver("memory.used") if mib.isdecimal()), default=0)
    used -= torch.cuda.memory_reserved()
    return total if used < _LITTLE_USE * total else total - used


def gpus_are_exclusive() -> bool:
    """Whether a GPU is set to serve one process at a time."""
    return any(mode != "Default" for mode in _ask_driver("compute_mode"))


def _ask_driver(field: str) -> list[str]:
    """For each GPU in sight. Asking through torch would take memory on each, and hold an exclusive one."""
    if not torch.cuda.is_available() or shutil.which("nvidia-smi") is None:
        return []
    ids = ",".join(f"GPU-{torch.cuda.get_device_properties(gpu).uuid}" for gpu in range(torch.cuda.device_count()))
    command = ["nvidia-smi", f"--id={ids}", f"--query-gpu={field}", "--format=csv,noheader,nounits"]
    answer = subprocess.run(command, capture_output=True, text=True, check=False)
    return answer.stdout.split() if answer.returncode == 0 else []


@contextlib.contextmanager
def one_core(device: str = "cpu") -> Iterator[None]:
    """Train on one thread, so that results do not depend on the number of cores, and without slow denormals."""
    libc = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
    if libc:  # by default it hands each update's activations back to the kernel and faults them in again
        libc.mallopt(_M_MMAP_MAX, 0)
        libc.mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    try:
        with threadpoolctl.threadpool_limits(1, "blas"), _fastest_fp32_products(device):
            yield
    finally:
        torch.set_flush_denormal(False)
        torch.set_num_threads(threads)
        if libc:
            libc.mallopt(_M_MMAP_MAX, 65536)
            libc.mallopt(_M_TRIM_THRESHOLD, 2**26)
            libc.malloc_trim(0)


@contextlib.contextmanager
def _fastest_fp32_products(device: str) -> Iterator[None]:
    """On AMD's processors oneDNN multiplies fp32 twice as fast as MKL, and "medium" precision is what selects it.

    That also allows rounding to bf16, which oneDNN does only with AMX; a test holds it to that. Setting oneDNN's own
    flag alone would make `torch.get_float32_matmul_precision` raise.
    """
    capabilities = torch.cpu.get_capabilities()
    if device != "cpu" or not capabilities.get("avx512_bf16") or capabilities.get("amx_bf16"):
        yield
        return
    backends: list[Any] = [torch.backends.mkldnn.matmul, torch.backends.cuda.matmul]  # type: ignore[attr-defined]
    overall, own = "highest", [backend.fp32_precision for backend in backends]
    with contextlib.suppress(RuntimeError):  # the caller has set the backends' own flags
        overall = torch.get_float32_matmul_precision()
    torch.set_float32_matmul_precision("medium")
    try:
        yield
    finally:
        torch.set_float32_matmul_precision(overall)
        for backend, precision in zip(backends, own, strict=True):
            backend.fp32_precision = precision
