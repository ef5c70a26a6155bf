"""An element of a traced tensor as a formula of its index. What cannot be followed is an unknown function."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import sympy
import torch
from sympy.core.function import AppliedUndef
from sympy.logic.boolalg import BooleanAtom, BooleanFunction
from torch import Tensor

from cutline.torch import _private, _private_sizes

Formula = Any
Index = Sequence[Formula]

# Shifted windows can ask for exponentially many.
_MOST_ELEMENTS = 2000
# Narrower ones may wrap.
_INDEX_TYPES = (torch.int32, torch.int64)
_ARITHMETIC: dict[str, Any] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "neg": operator.neg,
}
_COMPARISONS = {
    "eq": sympy.Eq,
    "ne": sympy.Ne,
    "lt": sympy.Lt,
    "le": sympy.Le,
    "gt": sympy.Gt,
    "ge": sympy.Ge,
}
_LOGIC = {"and": sympy.And, "or": sympy.Or, "not": sympy.Not}


class _Call(NamedTuple):
    name: str
    # By the schema's names, with its defaults.
    given: Mapping[str, Any]
    result: Tensor


def index_symbol(name: str) -> Formula:
    return sympy.Dummy(name, integer=True, nonnegative=True)


def never_falls(formula: Formula, place: Formula) -> bool:
    """Whether it is a running count, read at that place."""
    dim = getattr(formula.func, "grows_along", None)
    return dim is not None and not any(
        (one - place if own == dim else one).has(place) for own, one in enumerate(formula.args)
    )


def sizes_of(tensor: Tensor) -> list[Formula]:
    return [*map(_private_sizes.formula_of, tensor.shape)]


class Formulas(_private.TorchDispatchMode):
    """Knows the tensors that were made while it was entered, by their identity. It keeps them alive."""

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._calls: dict[int, _Call] = {}
        self._known: dict[tuple[Any, ...], Formula] = {}

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = op(*args, **(kwargs or {}))
        is_new = isinstance(result, Tensor) and not any(result is one for one in args)
        if is_new and op.namespace == "aten":
            given = _private.arguments_by_name(op, args, kwargs or {})
            self._calls[id(result)] = _Call(op.overloadpacket.__name__, given, result)
        return result

    def at(self, value: Any, index: Index) -> Formula:
        """The index may have more dimensions than the value, as in broadcasting."""
        if not isinstance(value, Tensor):
            return _private_sizes.formula_of(value)
        sizes = sizes_of(value)
        own = index[len(index) - len(sizes) :]
        index = [sympy.Integer(0) if size == 1 else one for size, one in zip(sizes, own, strict=True)]
        key = (id(value), *index)
        if key not in self._known:
            call = self._calls.get(id(value)) if len(self._known) < _MOST_ELEMENTS else None
            known = self._element(call, index) if call else None
            self._known[key] = _unknown(value, index) if known is None else known
        return self._known[key]

    def _element(self, call: _Call, index: Index) -> Formula | None:
        name, given, result = call
        if (source := _viewed_index(call, index)) is not None:
            return self.at(given["self"], source)
        if (number := _filling_of(call)) is not None:
            return _constant(number, result.dtype)
        logic = name.removeprefix("bitwise_").removeprefix("logical_")
        if name in _ARITHMETIC and result.dtype in _INDEX_TYPES and given.get("alpha", 1) == 1:
            return self._applied(_ARITHMETIC[name], call, index, _INDEX_TYPES)
        if name in _COMPARISONS:
            return self._applied(_COMPARISONS[name], call, index, _INDEX_TYPES)
        if logic in _LOGIC:
            return self._applied(_LOGIC[logic], call, index, (torch.bool,))
        rule = getattr(self, f"_of_{name.lstrip('_')}", None)
        return rule(given, index, result) if rule else None

    def _applied(
        self, function: Callable[..., Formula], call: _Call, index: Index, types: Sequence[torch.dtype]
    ) -> Formula | None:
        operands = [call.given[name] for name in ("self", "other") if name in call.given]
        is_exact = all(_dtype_of(one) in types for one in operands)
        return function(*(self.at(one, index) for one in operands)) if is_exact else None

    def _of_arange(self, given: Mapping[str, Any], index: Index, result: Tensor) -> Formula | None:
        start, step = given.get("start", 0), given.get("step", 1)
        is_exact = all(_dtype_of(one) in _INDEX_TYPES for one in (start, step, result))
        return self.at(start, ()) + self.at(step, ()) * index[0] if is_exact else None

    def _of_to_copy(self, given: Mapping[str, Any], index: Index, result: Tensor) -> Formula | None:
        source = given["self"]
        element = self.at(source, index)
        if source.dtype == result.dtype or (source.dtype in _INDEX_TYPES and result.dtype == torch.int64):
            return element
        if result.dtype == torch.bool:
            return _each_branch(element, lambda value: sympy.Ne(value, 0))
        keeps_values = source.is_floating_point() and result.is_floating_point()
        return element if keeps_values and not element.has(AppliedUndef) else None

    def _of_where(self, given: Mapping[str, Any], index: Index, result: Tensor) -> Formula | None:
        return self._selected(
            self.at(given["condition"], index), given["self"], given["other"], index, result
        )

    def _of_masked_fill(self, given: Mapping[str, Any], index: Index, result: Tensor) -> Formula | None:
        return self._selected(self.at(given["mask"], index), given["value"], given["self"], index, result)

    def _of_tril(self, given: Mapping[str, Any], index: Index, result: Tensor) -> Formula | None:
        is_kept = sympy.Le(index[-1] - index[-2], self.at(given["diagonal"], ()))
        return self._selected(is_kept, given["self"], 0, index, result)

    def _of_triu(self, given: Mapping[str, Any], index: Index, result: Tensor) -> Formula | None:
        is_kept = sympy.Ge(index[-1] - index[-2], self.at(given["diagonal"], ()))
        return self._selected(is_kept, given["self"], 0, index, result)

    def _selected(self, condition: Formula, a: Any, b: Any, index: Index, result: Tensor) -> Formula | None:
        if any(isinstance(one, Tensor) and one.dtype != result.dtype for one in (a, b)):
            return None
        a, b = (
            self.at(one, index) if isinstance(one, Tensor) else _constant(one, result.dtype) for one in (a, b)
        )
        return None if a is None or b is None else _select(condition, a, b)

    def _of_index(self, given: Mapping[str, Any], index: Index, result: Tensor) -> Formula | None:
        source, indices = given["self"], given["indices"]
        if len(indices) != source.dim() or any(_dtype_of(one) not in _INDEX_TYPES for one in indices):
            return None
        if not all(map(self._counts_within, indices, source.shape)):
            return None
        return self.at(source, [self.at(one, index) for one in indices])

    def _counts_within(self, indices: Tensor, size: Any) -> bool:
        """Whether they are 0, 1, 2 and so on along one dimension. Others may wrap, or be refused."""
        places = [index_symbol("place") for _ in indices.shape]
        counts = {0: 1, **dict(zip(places, sizes_of(indices), strict=True))}
        count = counts.get(self.at(indices, places))
        return count is not None and bool((_private_sizes.formula_of(size) - count).is_nonnegative)

    def _of_cumsum(self, given: Mapping[str, Any], index: Index, result: Tensor) -> Formula | None:
        if not index:
            return None
        source, dim = given["self"], given["dim"] % len(index)
        if self.at(source, _with(index, dim, index_symbol("term"))) in (0, sympy.false):
            return _constant(0, result.dtype)
        if (cast := self._calls.get(id(source))) and cast.name == "_to_copy":
            source = cast.given["self"]
        is_count = source.dtype == torch.bool and result.dtype in _INDEX_TYPES
        return sympy.Function(f"count_{id(result)}", grows_along=dim)(*index) if is_count else None

    def _of_cat(self, given: Mapping[str, Any], index: Index, result: Tensor) -> Formula | None:
        """Known if the last part's formula holds for the others too."""
        parts, dim, place = given["tensors"], given["dim"], index_symbol("place")
        if any(part.dtype != result.dtype or part.dim() != result.dim() for part in parts):
            return None
        sizes = [_private_sizes.formula_of(part.shape[dim]) for part in parts]
        whole = self.at(parts[-1], _with(index, dim, place - sum(sizes[:-1])))
        for number, part in enumerate(parts[:-1]):
            within = 0 if sizes[number] == 1 else place
            if self.at(part, _with(index, dim, place)) != whole.subs(place, within + sum(sizes[:number])):
                return None
        return whole.subs(place, index[dim])


def _unknown(tensor: Tensor, index: Index) -> Formula:
    element = sympy.Function(f"tensor_{id(tensor)}")(*index)
    return sympy.Ne(element, 0) if tensor.dtype == torch.bool else element


def _dtype_of(value: Any) -> torch.dtype | None:
    if isinstance(value, Tensor):
        return value.dtype
    return {bool: torch.bool, int: torch.int64, torch.SymInt: torch.int64}.get(type(value))


def _with(index: Index, dim: int, place: Formula) -> list[Formula]:
    changed = [*index]
    changed[dim] = place
    return changed


def _constant(number: Any, dtype: torch.dtype) -> Formula | None:
    """Only what its type holds exactly."""
    if dtype == torch.int64 and _dtype_of(number) == torch.int64:
        return _private_sizes.formula_of(number)
    if not isinstance(number, int | float):
        return None
    if dtype == torch.bool:
        return sympy.true if number else sympy.false
    if number == -math.inf and dtype.is_floating_point:
        return -sympy.oo
    return sympy.Integer(int(number)) if number in (0, 1) else None


def _filling_of(call: _Call) -> Any:
    name = call.name.removeprefix("new_").removesuffix("_like")
    if name in ("full", "scalar_tensor"):
        return call.given["fill_value" if name == "full" else "s"]
    return {"zeros": 0, "ones": 1}.get(name)


def _viewed_index(call: _Call, index: Index) -> Index | None:
    """Where a view's element lies in its operand."""
    name, given, result = call
    if name in ("alias", "detach", "clone", "expand"):
        return index
    if name == "slice":
        start = _private_sizes.formula_of(given["start"] or 0)
        dim = given["dim"]
        # PyTorch clamps a start that lies outside.
        if start.is_nonnegative:
            return _with(index, dim, start + index[dim] * _private_sizes.formula_of(given["step"]))
    if name == "permute":
        return [index[[dim % len(index) for dim in given["dims"]].index(own)] for own in range(len(index))]
    if name in ("t", "transpose") and len(index) > 1:
        a, b = given.get("dim0", 0), given.get("dim1", 1)
        return _with(_with(index, a, index[b]), b, index[a])
    if name in ("view", "_unsafe_view", "squeeze", "unsqueeze") and given["self"].dtype == result.dtype:
        before, after = sizes_of(given["self"]), sizes_of(result)
        if [size for size in before if size != 1] == [size for size in after if size != 1]:
            kept = iter(one for size, one in zip(after, index, strict=True) if size != 1)
            return [sympy.Integer(0) if size == 1 else next(kept) for size in before]
    return None


def _select(condition: Formula, a: Formula, b: Formula) -> Formula:
    if not isinstance(a, BooleanAtom | BooleanFunction | sympy.Rel):
        return sympy.Piecewise((a, condition), (b, True))
    if a == sympy.true:
        return condition | b
    return ~condition | a if b == sympy.true else (condition & a) | (~condition & b)


def _each_branch(formula: Formula, test: Callable[[Formula], Formula]) -> Formula:
    if not isinstance(formula, sympy.Piecewise):
        return test(formula)
    truth = sympy.false
    for value, condition in reversed(formula.args):
        truth = _select(condition, _each_branch(value, test), truth)
    return truth


def where_zero(formula: Formula) -> Formula | None:
    """When a number is 0, if it is otherwise minus infinity."""
    values = []

    def is_zero(value: Formula) -> Formula:
        values.append(value)
        return sympy.true if value == 0 else sympy.false

    truth = _each_branch(formula, is_zero)
    return truth if set(values) <= {0, -sympy.oo} else None
