"""An operator as PyTorch's dispatcher knows it."""

from __future__ import annotations

from typing import Any, NamedTuple

import torch

# Before this release its C ABI does not say why a call failed, so running out of memory cannot be told.
REPORTS_ERRORS = torch.__version__ >= "2.13"


class Parameter(NamedTuple):
    name: str
    # Such as "Tensor" or "float".
    kind: str
    is_optional: bool


class Signature(NamedTuple):
    op: str
    overload: str
    parameters: list[Parameter]
    # The kind of each.
    results: list[str]


def signature_of(op: Any) -> Signature:
    schema, parameters = op._schema, []
    for one in schema.arguments:
        is_optional = isinstance(one.type, torch.OptionalType)
        parameters.append(
            Parameter(one.name, str(one.type.getElementType() if is_optional else one.type), is_optional)
        )
    return Signature(schema.name, schema.overload_name, parameters, [str(one.type) for one in schema.returns])
