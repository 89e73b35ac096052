"""Finding the line of a plugin that an exception came from."""

import sysconfig
import traceback
from pathlib import Path

import numpy as np
import pandas as pd
import torch


def place_in_plugin(error: BaseException) -> str:
    """Such as " at ours.py, line 3", or nothing."""
    own = [frame for frame in traceback.extract_tb(error.__traceback__) if not _is_library(frame.filename)]
    return f" at {own[-1].filename}, line {own[-1].lineno}" if own else ""


def _is_library(file: str) -> bool:
    folders = [Path(__file__).parents[1], *(Path(str(library.__file__)).parent for library in (torch, np, pd))]
    in_python = Path(file).is_relative_to(sysconfig.get_path("stdlib")) and "site-packages" not in Path(file).parts
    return file.startswith("<") or in_python or any(map(Path(file).is_relative_to, folders))
