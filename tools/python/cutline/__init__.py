"""Chooses what a training step saves and recomputes, and compiles it to fused kernels.

This module needs no framework. `cutline.torch` has the entry points for PyTorch.
"""

import importlib
from types import ModuleType

from cutline import _core
from cutline.errors import BudgetError, Error, InternalError, MachineError, UserError
from cutline.graph import Graph
from cutline.plan import CutOptions, Plan, partition
from cutline.step import Recording, Step, Tape, TensorSpec, compile

__version__: str = _core.version

__all__ = [
    "BudgetError",
    "CutOptions",
    "Error",
    "Graph",
    "InternalError",
    "MachineError",
    "Plan",
    "Recording",
    "Step",
    "Tape",
    "TensorSpec",
    "UserError",
    "compile",
    "partition",
]


def __getattr__(name: str) -> ModuleType:
    """Imports PyTorch only when `cutline.torch` is first used."""
    if name == "torch":
        return importlib.import_module("cutline.torch")
    raise AttributeError(f"module 'cutline' has no attribute {name!r}")
