"""A PyTorch that lacks a private name is refused at import."""

import importlib
import sys

import cutline.torch  # noqa: F401
import pytest
import torch
from torch._functorch import partitioners
from torch._inductor.codegen.wrapper import PythonWrapperCodegen


def import_afresh(monkeypatch, name):
    monkeypatch.delitem(sys.modules, name)
    importlib.import_module(name)


@pytest.mark.parametrize(
    ("owner", "name"), [(torch._C, "_is_alias_of"), (partitioners, "_extract_fwd_bwd_modules")]
)
def test_a_name_that_only_a_function_uses(monkeypatch, owner, name):
    monkeypatch.delattr(owner, name)
    with pytest.raises(ImportError, match=f"needs .*{name}, which PyTorch"):
        import_afresh(monkeypatch, "cutline.torch._private")


def test_an_attribute_that_the_fence_reads(monkeypatch):
    monkeypatch.setattr(PythonWrapperCodegen, "run_wrapper_ir_passes", lambda self, is_inference: None)
    with pytest.raises(ImportError, match="needs estimate_peak"):
        import_afresh(monkeypatch, "cutline.torch._private_inductor")
