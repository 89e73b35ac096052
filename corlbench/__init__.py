"""corlbench: reinforcement learning when the data and the world keep changing.

These names are the public API. They load on first use, so that `corlbench --help` does not wait for torch.
"""

import importlib.util
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from corlbench._public import *  # noqa: F403

__version__ = "0.1.0"


def __dir__() -> list[str]:
    return [*importlib.import_module("corlbench._public").__all__, "__version__"]


if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        # `from corlbench import module` asks here first, and must not load everything.
        if name.startswith("_") or importlib.util.find_spec(f"corlbench.{name}") or name not in __dir__():
            raise AttributeError(f"module 'corlbench' has no attribute {name!r}")
        return getattr(importlib.import_module("corlbench._public"), name)
