import os
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]


@pytest.fixture(autouse=True)
def own_kernel_cache(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("CUTLINE_CACHE_DIR", str(tmp_path_factory.getbasetemp() / "kernels"))


@pytest.fixture
def python_calls(monkeypatch):
    """The names of the external calls that steps make through Python."""
    from cutline.torch.backend.external import ExternalCall

    names, call = [], ExternalCall.__call__

    def noted(self, *args):
        names.append(self.node.name)
        return call(self, *args)

    monkeypatch.setattr(ExternalCall, "__call__", noted)
    return names


@pytest.fixture
def golden():
    return ROOT / "tests/data/golden"


@pytest.fixture
def with_simulator():
    """The environment for a Python process whose GPU is the simulator."""
    return os.environ | {
        "LD_LIBRARY_PATH": str(ROOT / "build/gpusim"),
        "PYTHONPATH": str(ROOT / "build/python"),
    }
