"""PyTorch's symbolic sizes, and the numbers to plan with."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Mapping
from typing import Any

import sympy
import torch
from torch import fx
from torch.fx.experimental import symbolic_shapes

from ._required import require_names

require_names(__name__)

Symbolic = torch.SymInt | torch.SymFloat | torch.SymBool

# Stands for a size that depends on data and has no bound. PyTorch's own estimates use the same figure.
_UNKNOWN_SIZE = 4096
# An upper bound beyond this says nothing about the size to expect.
_LOOSEST_BOUND = 1 << 31


def depends_on_data(value: object) -> bool:
    """Whether a number, or a tensor's size, is known only once the graph runs."""
    if isinstance(value, torch.Tensor):
        return any(depends_on_data(size) for size in value.shape)
    return isinstance(value, Symbolic) and symbolic_shapes.has_free_unbacked_symbols(value)


def hint(value: Any, symbols: Mapping[str, int] | None = None) -> Any:
    """The number to plan with. Adds no guard. A size that depends on data is taken at its upper bound."""
    if not isinstance(value, Symbolic):
        return value
    node = value.node
    if not symbols and node.hint is not None:
        return node.hint
    if symbols and node.pytype is int and type(number := _value_at(node.expr, *symbols.items())) is int:
        return number
    known = {symbol: _hint_of_symbol(symbol, node.shape_env, symbols) for symbol in node.expr.free_symbols}
    return node.pytype(node.expr.subs(known))


# What sizes are commonly made with, by SymPy's and PyTorch's names for it.
_ARITHMETIC: dict[str, Callable[..., Any]] = {
    "Add": lambda *terms: sum(terms),
    "Mul": lambda *factors: math.prod(factors),
    "FloorDiv": operator.floordiv,
    "Mod": operator.mod,
    "PythonMod": operator.mod,
    "IntTrueDiv": operator.truediv,
    "CeilToInt": math.ceil,
    "Max": max,
    "Min": min,
}


@functools.lru_cache(1024)
def _value_at(formula: Any, *symbols: tuple[str, int]) -> Any:
    """SymPy is slow, and each new size asks for every formula. None if it takes SymPy to tell."""
    if formula.is_Atom:
        return int(formula) if formula.is_Integer else dict(symbols).get(getattr(formula, "name", ""))
    function, parts = (
        _ARITHMETIC.get(type(formula).__name__),
        [_value_at(one, *symbols) for one in formula.args],
    )
    return function(*parts) if function and None not in parts else None


def _hint_of_symbol(symbol: Any, shape_env: Any, symbols: Mapping[str, int] | None) -> Any:
    if symbols and symbol.name in symbols:
        return symbols[symbol.name]
    examples = shape_env.backed_var_to_val
    if symbol in examples:
        return examples[symbol]
    bounds = shape_env.var_to_range.get(symbol)
    if bounds is None or not bounds.is_int:
        return 1
    return bounds.upper if bounds.upper < _LOOSEST_BOUND else max(bounds.lower, _UNKNOWN_SIZE)


def formula_of(number: Any) -> Any:
    """In SymPy. Adds no guard."""
    return number.node.expr if isinstance(number, Symbolic) else sympy.sympify(number)


def is_surely(condition: Any) -> bool:
    """Whether it holds at every size. Adds no guard."""
    return symbolic_shapes.statically_known_true(condition)


def may_guard(value: Any) -> bool:
    """Where the script has marked a size's range, a guard that splits the range is an error."""
    if not isinstance(value, Symbolic):
        return True
    node: Any = value.node
    return not any(
        isinstance(constraint, symbolic_shapes.StrictMinMaxConstraint)
        and formula_of(tracked.fake.shape[dim]).free_symbols & node.expr.free_symbols
        for tracked in node.shape_env.tracked_fakes or ()
        for dim, constraint in enumerate(getattr(tracked.symbolic_context, "constraint_sizes", None) or ())
    )


def holds(condition: Any) -> bool:
    """Whether a graph may count on it. If allowed, that adds a guard."""
    return is_surely(condition) or (may_guard(condition) and bool(condition))


def are_equal(a: Any, b: Any) -> bool:
    """Two symbols may be joined by a guard, but none is tied to a number."""
    return holds(a == b) if formula_of(a).is_number == formula_of(b).is_number else is_surely(a == b)


def size_hints() -> list[tuple[str, str]]:
    """Each symbolic size of the graph being compiled, with its value in the call that is compiling it."""
    context = torch._guards.TracingContext.try_get()
    shape_env = context.fake_mode.shape_env if context and context.fake_mode else None
    examples = shape_env.backed_var_to_val if shape_env else {}
    return sorted((str(symbol), str(value)) for symbol, value in examples.items() if symbol.is_integer)


def binds_symbols(node: fx.Node) -> bool:
    """Whether running the node is what tells the value of some data-dependent symbol."""
    return bool(node.meta.get("unbacked_bindings"))


def symbol_name(value: object) -> str:
    """The name of the symbol, if the value is nothing but one."""
    return str(value.node.expr.name) if isinstance(value, Symbolic) and value.node.expr.is_Symbol else ""


def backed_symbols(value: object) -> set[str]:
    """The names of the value's symbols that the inputs decide."""
    if not isinstance(value, Symbolic):
        return set()
    return {
        symbol.name for symbol in value.node.expr.free_symbols - symbolic_shapes.free_unbacked_symbols(value)
    }


def unknown_size() -> torch.SymInt:
    """A symbol that belongs to no graph."""
    return symbolic_shapes.ShapeEnv().create_unbacked_symint()
