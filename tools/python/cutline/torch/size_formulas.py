"""The numbers of a graph that follow from its symbolic sizes."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

from . import _private_sizes


class _Integer(int):
    formula: int


class _Real(float):
    formula: int


class SizeFormulas:
    """Numbers each distinct one, from 1."""

    def __init__(self) -> None:
        self._numbers: dict[object, int] = {}
        # Each with a factor that it has at every size.
        self._values: list[tuple[Any, int]] = []

    def marked(self, value: Any, number: Any) -> Any:
        """`number`, which is `value` at some sizes, and now remembers its formula."""
        if (
            not isinstance(value, _private_sizes.Symbolic)
            or (formula := _private_sizes.formula_of(value)).is_number
        ):
            return number
        if formula not in self._numbers:
            factor = formula.as_content_primitive()[0] if type(number) is int else None
            self._values.append((value, int(factor) if factor and factor.is_Integer else 1))
            self._numbers[formula] = len(self._values)
        if isinstance(number, bool):
            return number
        marked = _Real(number) if isinstance(number, float) else _Integer(number)
        marked.formula = self._numbers[formula]
        return marked

    def at(self, symbols: Mapping[str, int]) -> list[tuple[int, int] | float]:
        """An integer comes as its fixed factor and the rest."""
        values = [(_private_sizes.hint(value, symbols), factor) for value, factor in self._values]
        return [one if isinstance(one, float) else _split(int(one), factor) for one, factor in values]

    def unmarked_at(self, symbols: Mapping[str, int]) -> list[object]:
        """What a document cannot write as a number: truths, and floats that are not finite."""
        values = [_private_sizes.hint(value, symbols) for value, _ in self._values]
        return [repr(one) if isinstance(one, bool) or not math.isfinite(one) else None for one in values]


def _split(number: int, factor: int) -> tuple[int, int]:
    fixed = math.gcd(number, factor)
    return (fixed, number // fixed) if number > 0 else (number, 1)


def formulas_in(item: Any) -> Any:
    """Part of a graph document, with each number's formula in its place, or 0."""
    if isinstance(item, dict):
        return {key: formulas_in(value) for key, value in item.items()}
    if isinstance(item, list):
        return [*map(formulas_in, item)]
    return (
        getattr(item, "formula", 0) if isinstance(item, int | float) and not isinstance(item, bool) else item
    )
