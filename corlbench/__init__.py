"""corlbench: reinforcement learning when the data and the world keep changing.

`__init__.pyi` lists the public names. Each loads on first use, so that a command waits only for what it needs.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
__version__ = "0.1.0"
