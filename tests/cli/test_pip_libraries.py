"""The command finds the cuBLAS that pip installed, which is on no library path."""

import subprocess
import sys
from pathlib import Path

import pytest

BUILD = Path(__file__).resolve().parents[2] / "build"


@pytest.fixture
def prefix(cutline, tmp_path):
    """A Python environment with the only cuBLAS that opens."""
    path = tmp_path / "path"
    path.mkdir()
    (path / "libcuda.so.1").symlink_to(BUILD / "gpusim/libcuda.so.1")
    # The loader gives up at a broken file, so these hide any that the system has.
    for version in 12, 13:
        (path / f"libcublasLt.so.{version}").touch()
    cutline.environment |= {"LD_LIBRARY_PATH": str(path), "VIRTUAL_ENV": "", "CONDA_PREFIX": ""}

    prefix = tmp_path / "environment"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", prefix], check=True)
    folder = next(prefix.glob("lib/python3*/site-packages")) / "nvidia/cu13/lib"
    folder.mkdir(parents=True)
    (folder / "libcublasLt.so.13").symlink_to(BUILD / "gpusim/libcublasLt.so.13")
    return prefix


@pytest.fixture
def matmul(examples):
    return "run", examples / "api/classifier.json", "--target=cuda", "--check"


@pytest.mark.parametrize("variable", ["VIRTUAL_ENV", "CONDA_PREFIX"])
def test_in_the_active_environment(cutline, prefix, matmul, variable):
    assert "pip install nvidia-cublas" in cutline.complaint(*matmul, status=1)
    cutline.environment[variable] = str(prefix)
    assert cutline.json(*matmul)["check"]["passed"]


@pytest.mark.parametrize("command", [["cutline"], ["python", "-m", "cutline"]], ids=["link", "module"])
def test_in_the_commands_own_environment(cutline, prefix, matmul, command):
    (prefix / "bin/cutline").symlink_to(BUILD / "bin/cutline")
    done = subprocess.run(
        [prefix / "bin" / command[0], *command[1:], *matmul],
        env=cutline.environment | {"PYTHONPATH": str(BUILD / "python")},
        capture_output=True,
        text=True,
    )
    assert "every result matches" in done.stdout, done.stderr
