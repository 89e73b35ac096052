import gc
import os

import pytest
from hypothesis import settings

from corlbench.engine.backend.hardware import choose_device, one_core

gc.set_threshold(50_000)  # as in the command line
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def private_folders(tmp_path_factory):
    """Keep datasets and caches out of the user's home, and any download on this machine."""
    os.environ["MINARI_DATASETS_PATH"] = str(tmp_path_factory.mktemp("minari"))
    os.environ["CORLBENCH_CACHE"] = str(tmp_path_factory.mktemp("cache"))
    os.environ["HF_HUB_OFFLINE"] = "1"
    with one_core(choose_device("auto")):
        yield
