"""A private name that this PyTorch lacks is an error at import, and not in the middle of a job."""

from __future__ import annotations

import ast
import inspect
import sys
from collections.abc import Callable
from typing import Any

import torch


def require_names(module_name: str) -> None:
    """Looks up each dotted name in the module's source that starts at a module or class of PyTorch's."""
    module = sys.modules[module_name]
    for node in ast.walk(ast.parse(inspect.getsource(module))):
        if not isinstance(node, ast.Attribute):
            continue
        root, *path = ast.unparse(node).split(".")
        owner = vars(module).get(root)
        for name in path:
            if not name.isidentifier() or not _is_pytorchs_namespace(owner):
                break
            if not hasattr(owner, name):
                raise _missing(ast.unparse(node))
            owner = getattr(owner, name)


def require_attribute(setter: Callable[..., Any], name: str) -> None:
    """An instance's attribute shows only in the method that sets it."""
    if name not in inspect.unwrap(setter).__code__.co_names:
        raise _missing(f"{name} in {setter.__qualname__}")


def _is_pytorchs_namespace(value: object) -> bool:
    if inspect.isclass(value):
        return value.__module__.partition(".")[0] == "torch"
    # Operators are registered as libraries load, ours among them.
    return inspect.ismodule(value) and value.__name__.partition(".")[0] == "torch" and value is not torch.ops


def _missing(name: str) -> ImportError:
    return ImportError(f"Cutline needs {name}, which PyTorch {torch.__version__} lacks")
