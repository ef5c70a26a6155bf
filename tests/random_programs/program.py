"""A program as source text, and the ways to run it."""

import dataclasses
import os
import re

import torch
import torch.nn.functional as F

FLOATS = {"F32": torch.float32, "BF16": torch.bfloat16, "F16": torch.float16, "F64": torch.float64}
DEVICE = os.environ.get("CUTLINE_TEST_DEVICE", "cpu")
_SEED = 7


def _draw(kind, like):
    return (
        F.dropout(like, 0.5) if kind == "dropout" else torch.randn(like.shape, device=DEVICE).to(like.dtype)
    )


@dataclasses.dataclass
class Program:
    """`setup` makes the arguments. Tangents go to those of the `outputs` that are `used`."""

    setup: dict = dataclasses.field(default_factory=dict)
    body: dict = dataclasses.field(default_factory=dict)
    outputs: list = dataclasses.field(default_factory=list)
    used: list = dataclasses.field(default_factory=list)

    def source(self, detach_unused=False):
        names = ", ".join(self.setup)
        results = [
            name if name in self.used or not detach_unused else f"{name}.detach()" for name in self.outputs
        ]
        lines = []
        for name, text in self.body.items():
            lines.append(f"    {name} = {text}")
            # Draws are numbered among those that some result needs, and a later line may overwrite this one.
            if re.search(r"dropout|noise", text):
                lines.append(f"    {name}_sum = {name}.detach().sum()")
                results.append(f"{name}_sum")
        return "\n".join(
            [
                "def setup():",
                *(f"    {name} = {text}" for name, text in self.setup.items()),
                f"    return [{names}]",
                f"def program({names}):",
                *lines,
                f"    return [{', '.join(results)}]  # tangents for {', '.join(self.used)}",
            ]
        )

    def eager(self, draws=None, **how):
        """`draws` stand in for the random ops. Any that it lacks are drawn and added."""
        run = Run(self, {} if draws is None else draws, **how)
        return run(run.function)

    def draws_of(self, compile_function):
        """What the compiled program will draw, told by a graph that holds nothing but the draws."""
        draws = {}
        self.eager(draws)
        kinds = [(kind, value.shape) for kind, value in draws.values()]
        if not kinds:
            return {}
        probe = compile_function(
            lambda: [_draw(kind, torch.ones(shape, device=DEVICE)) for kind, shape in kinds]
        )
        torch.manual_seed(_SEED)
        return {key: (draws[key][0], value) for key, value in zip(draws, probe(), strict=True)}


class Run:
    """With `draws` of None the random ops are real. `exact` computes in float64, from the same numbers."""

    def __init__(self, program, draws, exact=False, noise=0.0, detach_unused=False):
        self.program, self.draws, self.noise, self.leaves = program, draws, noise, []
        self.jitter = torch.Generator().manual_seed(int(abs(noise) * 1e9))
        self.scope = {name: torch.float64 if exact else dtype for name, dtype in FLOATS.items()}
        self.scope |= {"torch": torch, "F": F, "__name__": "program", "leaf": self._leaf, "ints": self._ints}
        if draws is None:
            self.scope["dropout"] = lambda _, x: _draw("dropout", x)
            self.scope["noise"] = lambda _, x: _draw("noise", x)
        else:
            self.scope["dropout"] = lambda key, x: x * self._recorded("dropout", key, x)
            self.scope["noise"] = lambda key, x: self._recorded("noise", key, x)
        exec(program.source(detach_unused), self.scope)
        self.function = self.scope["program"]

    def __call__(self, function):
        """The outputs, the arguments as they are left, and the gradients."""
        self.leaves.clear()
        args = self.scope["setup"]()
        torch.manual_seed(_SEED)
        results = dict(zip(self.program.outputs, function(*args), strict=False))
        found = dict(zip(self.program.setup, args, strict=True)) | results
        found = {name: value.detach().clone() for name, value in found.items()}
        ends = [results[name] for name in self.program.used if results[name].requires_grad]
        wanted = [leaf for leaf in self.leaves if leaf.requires_grad]
        if not (ends and wanted):
            return found
        tangents = [self._normal(1, end.shape).bfloat16().to(end.dtype) for end in ends]
        gradients = torch.autograd.grad(ends, wanted, tangents, allow_unused=True)
        return found | {f"gradient {i}": one for i, one in enumerate(gradients) if one is not None}

    @staticmethod
    def _normal(key, shape):
        return torch.randn(shape, generator=torch.Generator().manual_seed(key)).to(DEVICE)

    @staticmethod
    def _ints(key, bound, shape):
        return torch.randint(bound, shape, generator=torch.Generator().manual_seed(key)).to(DEVICE)

    def _leaf(self, key, shape, type_name, has_gradient):
        value = self._normal(key, shape).to(FLOATS[type_name]).to(self.scope[type_name])
        if self.noise:
            value *= 1 + self.noise * torch.randn(shape, generator=self.jitter, dtype=value.dtype).to(DEVICE)
        self.leaves.append(value.requires_grad_(has_gradient))
        return value

    def _recorded(self, kind, key, like):
        if key not in self.draws:
            self.draws[key] = kind, _draw(kind, torch.ones(like.shape, device=DEVICE))
        return self.draws[key][1].to(like)
