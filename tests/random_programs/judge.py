"""Whether a compiled program gives eager's results, and a smaller program that fails too."""

import dataclasses
import functools
import math
import re

import torch

from .generate import UNSUITABLE
from .program import FLOATS, Run

MODES = [{}, {"peak_memory": "min"}, {"saved_bytes": 0}]


def distance(got, want):
    return (got.double() - want.double()).abs().nan_to_num(math.inf).max().item() if want.numel() else 0.0


def _rounded_otherwise(program, draws, step):
    """Eager in float64 is its own reference. The mean of two runs on either side shows its error."""
    above, below = (program.eager(draws, exact=True, noise=noise) for noise in (step, -step))
    return {name: (above[name].double() + below[name].double()) / 2 for name in above}


class Judge:
    """Allows three times the most of: eager's error, one rounding, and what rounding the inputs does."""

    def __init__(self, program, backend="cutline"):
        self.program, self.backend = program, backend
        torch.compiler.reset()
        draws = program.draws_of(functools.partial(torch.compile, backend=backend, dynamic=False))
        self.eager, self.exact = program.eager(draws), program.eager(draws, exact=True)
        eps = max(torch.finfo(dtype).eps for name, dtype in FLOATS.items() if name in program.source())
        nearby = [program.eager(draws, exact=True, noise=eps * scale) for scale in (1, -1.1, 1.2, -1.3)]
        if eps == torch.finfo(torch.float64).eps:
            nearby += [_rounded_otherwise(program, draws, step) for step in (2.0**-36, 2.0**-38)]
        self.room = {
            name: 3
            * max(
                eps,
                eps * distance(want * 0, want),
                *(distance(one[name], want) for one in (self.eager, *nearby)),
            )
            for name, want in self.exact.items()
        }

    def fault(self, options, detach_unused=False):
        """What is wrong, or an empty string."""
        torch.compiler.reset()
        run = Run(self.program, None, detach_unused=detach_unused)
        try:
            compiled = torch.compile(
                run.function, backend=self.backend, options=options or None, fullgraph=True
            )
            got, again = run(compiled), run(compiled)
        except Exception as error:
            is_refusal = "BudgetError" in str(error) and "saved_bytes" in options
            return (
                "" if is_refusal else f"raises {type(error).__name__}: {' '.join(str(error).split())[:300]}"
            )
        if got.keys() != self.exact.keys():
            return f"only one of it and eager has {sorted(got.keys() ^ self.exact.keys())}"
        for name, want in self.exact.items():
            if (got[name].shape, got[name].dtype) != (self.eager[name].shape, self.eager[name].dtype):
                return f"{name} has the wrong type"
            if (error := distance(got[name], want)) > self.room[name]:
                return f"{name} is off by {error:.2e}, and may be by {self.room[name]:.2e}"
            if not torch.equal(got[name].nan_to_num(), again[name].nan_to_num()):
                return f"{name} does not repeat"
        return ""


def is_pytorchs_fault(program):
    """Its zeros for an unused output's tangent do not count, unless it cannot even run such a program."""
    judge = Judge(program, "aot_eager")
    return bool(judge.fault({}, detach_unused=True)) or judge.fault({}).startswith("raises")


def _smaller(program):
    """Without an output, or without a line, whose readers then read its first operand."""
    for name in program.outputs if len(program.outputs) > 1 else ():
        outputs, used = ([one for one in names if one != name] for names in (program.outputs, program.used))
        yield dataclasses.replace(program, outputs=outputs, used=used)
    for name in reversed(program.body):
        operand = re.search(r"\b[av]\d+\b", program.body[name])[0]
        renamed = functools.partial(re.sub, rf"\b{name}\b", operand)
        yield dataclasses.replace(
            program,
            body={other: renamed(text) for other, text in program.body.items() if other != name},
            outputs=list(dict.fromkeys(map(renamed, program.outputs))),
            used=list(dict.fromkeys(map(renamed, program.used))),
        )


def _without_unread_arguments(program):
    text = " ".join([*program.body.values(), *program.setup.values(), *program.outputs])
    read = set(re.findall(r"\ba\d+\b", text))
    return dataclasses.replace(
        program, setup={name: one for name, one in program.setup.items() if name in read}
    )


def shrink(program, fails):
    """Takes parts away for as long as eager runs what is left, and `fails` says that it still does."""

    def still_fails(candidate):
        try:
            candidate.eager()
        except UNSUITABLE:
            return False
        return fails(candidate)

    while smaller := next(filter(still_fails, map(_without_unread_arguments, _smaller(program))), None):
        program = smaller
    return program
