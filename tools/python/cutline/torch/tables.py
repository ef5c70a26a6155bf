"""Tables that must not grow for as long as a job runs."""

from typing import Any


def drop_oldest(table: dict[Any, Any], most: int) -> None:
    if len(table) > most:
        del table[next(iter(table))]
