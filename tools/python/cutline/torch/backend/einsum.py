"""Keeps `torch.einsum` whole through tracing, so that Cutline chooses the order and the kernels.

PyTorch splits it into permutes and `bmm`s before AOTAutograd sees it. An op of our own takes its place, whose
gradients are einsums too.
"""

from __future__ import annotations

import contextlib
import string
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import fx

from cutline import _core
from cutline.torch import _private, _private_sizes, fx_nodes

from .layouts import memory_order_of
from .writes import Writes

_NEED_STRIDES = ("view", "view_as", "view_as_complex", "as_strided")


class _Factor(NamedTuple):
    term: str
    tensor: torch.Tensor


@torch.library.custom_op("cutline::einsum", mutates_args=())
def _einsum(equation: str, operands: list[torch.Tensor]) -> torch.Tensor:
    """The equation has an arrow, no ellipsis and no letter twice in one term. Nothing is broadcast."""
    return torch.einsum(equation, operands).clone(memory_format=torch.contiguous_format)


@_einsum.register_fake
def _result_of(equation: str, operands: list[torch.Tensor]) -> torch.Tensor:
    terms, result = _split(equation)
    sizes = _sizes_of(terms, operands)
    return operands[0].new_empty([sizes[letter] for letter in result])


def _keep_operands(ctx: Any, inputs: tuple[str, list[torch.Tensor]], output: torch.Tensor) -> None:
    """As in eager, one is kept only for the other's gradient, so the user may overwrite any other."""
    ctx.equation, (left, right) = inputs
    ctx.shapes, ctx.wanted = (left.shape, right.shape), (left.requires_grad, right.requires_grad)
    ctx.save_for_backward(left if right.requires_grad else None, right if left.requires_grad else None)


def _gradients(ctx: Any, gradient: torch.Tensor) -> tuple[None, list[torch.Tensor | None]]:
    terms, result = _split(ctx.equation)
    operands = ctx.saved_tensors

    def gradient_of(i: int) -> torch.Tensor:
        others = [*terms[:i], result, *terms[i + 1 :]]
        # Along a letter that only this operand has, the gradient repeats.
        reached = [letter for letter in terms[i] if letter in "".join(others)]
        partial = _einsum(
            f"{','.join(others)}->{''.join(reached)}", [*operands[:i], gradient, *operands[i + 1 :]]
        )
        kept = [
            size if letter in reached else 1 for letter, size in zip(terms[i], ctx.shapes[i], strict=True)
        ]
        return torch.Tensor.expand(partial.view(kept), ctx.shapes[i])

    return None, [gradient_of(i) if wanted else None for i, wanted in enumerate(ctx.wanted)]


_einsum.register_autograd(_gradients, setup_context=_keep_operands)


def keep_whole(module: fx.GraphModule) -> None:
    """A checkpoint's policy names the ops that PyTorch would run, so regions are left as they are."""
    nodes = module.graph.find_nodes(op="call_function", target=torch.einsum)
    writes = Writes(module) if nodes and torch.is_grad_enabled() else None
    for node in nodes:
        # Eager may save a copy of an operand, and then the program is free to overwrite it.
        copies = writes is not None and not all(
            writes.spare(_private.example_of(one)) for one in node.all_input_nodes
        )
        node.target, node.kwargs = _traced_einsum, {"layout": _layout_of(node), "copies": copies}
    if nodes:
        module.recompile()


def _layout_of(node: fx.Node) -> list[int]:
    """The result's dimensions, outermost first. Eager's order is an accident, kept only if it may be used."""
    example = _private.example_of(node)
    later = fx_nodes.closure([node], lambda one: one.users)
    if any(getattr(one.target, "__name__", one.target) in _NEED_STRIDES for one in later):
        return memory_order_of(example)
    return list(range(example.dim()))


@contextlib.contextmanager
def as_aten(module: fx.GraphModule) -> Iterator[None]:
    """Shows our op under the name by which a graph file knows it."""
    ours = torch.ops.cutline.einsum.default
    nodes = module.graph.find_nodes(op="call_function", target=ours)
    for node in nodes:
        node.target = torch.ops.aten.einsum.default
    try:
        yield
    finally:
        for node in nodes:
            node.target = ours


def _traced_einsum(*args: Any, layout: list[int], copies: bool) -> Any:
    equation, *operands = args
    if len(operands) == 1 and isinstance(operands[0], list | tuple):
        operands = [*operands[0]]
    if not isinstance(equation, str) or len(operands) < 2 or not _are_plain(operands):
        return torch.einsum(*args)
    spelt = _spell_out(equation.replace(" ", ""), [operand.dim() for operand in operands])
    if spelt is None:
        return torch.einsum(*args)
    terms, result = spelt
    operands = [
        one.clone() if copies and not (one.is_leaf and one.requires_grad) else one for one in operands
    ]
    sizes = _sizes_of(terms, operands)
    factors = [_without_broadcasts(term, one, sizes) for term, one in zip(terms, operands, strict=True)]
    stored = "".join(result[dim] for dim in layout)
    return _in_pairs(factors, stored, sizes).permute([stored.index(letter) for letter in result])


def _without_broadcasts(term: str, operand: torch.Tensor, sizes: dict[str, int]) -> _Factor:
    dims = [dim for dim, letter in enumerate(term) if operand.shape[dim] == 1 and sizes[letter] != 1]
    kept = "".join(letter for dim, letter in enumerate(term) if dim not in dims)
    return _Factor(kept, operand.squeeze(dims) if dims else operand)


def _in_pairs(factors: list[_Factor], result: str, sizes: dict[str, int]) -> torch.Tensor:
    """One op for each step of Cutline's order, so that backward can reuse what forward made."""
    number = {letter: i for i, letter in enumerate(sizes)}
    stored = [
        [
            number[letter]
            for letter, step in zip(term, tensor.stride(), strict=True)
            if _private_sizes.hint(step)
        ]
        for term, tensor in factors
    ]
    hints = [_private_sizes.hint(size) for size in sizes.values()]
    waiting = dict(enumerate(factors))
    order = _core.order_contraction(stored, [number[letter] for letter in result], hints)
    for made, (left, right) in enumerate(order, len(factors)):
        a, b = waiting.pop(left), waiting.pop(right)
        needed = result + "".join(factor.term for factor in waiting.values())
        letters = dict.fromkeys([*(letter for letter in a.term if letter in b.term), *a.term, *b.term])
        term = "".join(letter for letter in letters if letter in needed) if waiting else result
        waiting[made] = _Factor(term, _einsum(f"{a.term},{b.term}->{term}", [a.tensor, b.tensor]))
    return waiting.popitem()[1].tensor


def _are_plain(operands: Sequence[Any]) -> bool:
    """Autocast, function transforms and tensor subclasses have rules for PyTorch's op only."""
    first = operands[0]
    return (
        all(_private.is_plain_tensor(one) and one.dtype == first.dtype for one in operands)
        and first.is_floating_point()
        and not torch.is_autocast_enabled(first.device.type)
    )


def _spell_out(equation: str, ranks: Sequence[int]) -> tuple[list[str], str] | None:
    """ "...ij,jk" at ranks 3 and 2 gives ["Aij", "jk"] and "Aik". None if a term repeats a letter."""
    left, arrow, result = equation.partition("->")
    terms = left.split(",")
    hidden = [rank - len(term.replace("...", "")) for term, rank in zip(terms, ranks, strict=True)]
    spare = "".join(letter for letter in string.ascii_letters if letter not in equation)[: max(hidden)]
    if not arrow:
        result = "..." + "".join(
            sorted(letter for letter in left if letter.isalpha() and left.count(letter) == 1)
        )
    terms = [
        term.replace("...", spare[len(spare) - count :]) for term, count in zip(terms, hidden, strict=True)
    ]
    is_simple = all(len(set(term)) == rank for term, rank in zip(terms, ranks, strict=True))
    return (terms, result.replace("...", spare)) if is_simple else None


def _split(equation: str) -> tuple[list[str], str]:
    left, result = equation.split("->")
    return left.split(","), result


def _sizes_of(terms: Sequence[str], operands: Sequence[torch.Tensor]) -> dict[str, int]:
    sizes: dict[str, int] = {}
    for term, operand in zip(terms, operands, strict=True):
        for letter, size in zip(term, operand.shape, strict=True):
            if sizes.get(letter, 1) == 1:
                sizes[letter] = size
    return sizes
