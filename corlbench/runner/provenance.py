"""The versions and hardware that are recorded with every result."""

import importlib.metadata
import platform
from typing import Any

from corlbench.engine.backend import hardware

_PACKAGES = ("corlbench", "torch", "numpy", "gymnasium", "mujoco", "minari")


def describe_machine(device: str) -> dict[str, Any]:
    versions = {name: importlib.metadata.version(name) for name in _PACKAGES}
    return {
        "versions": {"python": platform.python_version(), **versions},
        "hardware": {
            "device": device,
            "name": hardware.device_name(device),
            "native_bf16": hardware.has_bf16(device),
            "system": f"{platform.system()} {platform.machine()}",
        },
    }
