"""The four kinds of failure."""


class Error(Exception):
    """Any failure that Cutline reports."""


class UserError(Error, ValueError):
    """The graph, the data or the options are wrong. The message names the place and the cause."""

    # The name of the call that cannot be lowered, if that is the cause.
    node: str | None = None


class BudgetError(Error):
    """No plan fits the memory budget. The message gives the smallest one found."""


class MachineError(Error, RuntimeError):
    """The machine let us down: no driver, no memory, a full disk."""


class InternalError(Error, RuntimeError):
    """A bug in Cutline."""
