"""Datasets: users' logs, Minari's datasets, and those generated from a behaviour.

`__init__.pyi` lists the names that streams and readers may use, as `corlbench.data.NAME`.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
