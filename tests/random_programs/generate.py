"""A program from a seed, grown a line at a time for as long as eager runs it."""

import math
import random
import re

import torch

from .program import FLOATS, Program, Run
from .templates import TEMPLATES

SHORT = [1, 1, 2, 2, 3, 3, 4, 4, 5, 7, 8]
SIZES = [*SHORT, 16, 17, 33, 64, 130]
LONG = [1025, 2304, 4099, 16400, 65537]
MOST_ELEMENTS = 300_000
TYPES = [["F32"]] * 4 + [["F64"], ["BF16"], ["F32", "BF16"], ["F32", "F64"], ["F32", "F16", "BF16"]]
# What eager raises for a line that does not suit its operands.
UNSUITABLE = (AssertionError, IndexError, RuntimeError, TypeError, ValueError)


def argument(rng, shape, dtype):
    """Dense, transposed, strided, off a boundary or expanded; and a leaf, or a clone that may be changed."""
    forms = [(shape, "")] * 4
    if shape:
        forms += [
            (shape[::-1], f".permute({list(range(len(shape)))[::-1]})"),
            ([*shape[:-1], 2 * shape[-1]], "[..., ::2]"),
            ([shape[0] + 1, *shape[1:]], "[1:]"),
            ([1, *shape[1:]], f".expand({shape})"),
        ]
    made, view = rng.choice(forms)
    leaf = f"leaf({rng.randrange(1000)}, {made}, {dtype!r}, {rng.random() < 0.8})"
    return leaf + rng.choice(["", ".clone()"]) + view


class Operands(dict):
    """Fills a template, and adds an argument to the program for each operand that is not there yet."""

    def __init__(self, rng, program, values, types):
        self.rng, self.program, self.types = rng, program, types
        self.floats = {
            name: one for name, one in values.items() if name[0] in "av" and one.is_floating_point()
        }
        names = list(self.floats)
        x = rng.choice(names[-3:] if rng.random() < 0.6 else names)
        shape = self.shape = list(values[x].shape)
        self.type = next(name for name, dtype in FLOATS.items() if dtype == values[x].dtype)
        d, e = (rng.randrange(len(shape) or 1) for _ in range(2))
        n, last = (shape[d], shape[-1]) if shape else (1, 1)
        super().__init__(
            x=x, y=rng.choice(names), d=d, e=e, n=n, last=last, at=":, " * d, draw=len(program.body)
        )
        self.update(k=rng.randint(0, n), keep=rng.random() < 0.5, p=rng.randint(-1, 2), q=rng.randint(-1, 3))
        self.update(t=rng.choice(types), how=rng.choice(["sum", "mean", "amax", "amin"]))
        self.update(shuffled=rng.sample(shape, len(shape)), wider=[*shape[:d], 3, *shape[d:]])
        self.update(
            twos=[rng.randint(1, 2) for _ in shape], columns=rng.choice(SIZES if last < LONG[0] else SHORT)
        )

    def __missing__(self, kind):
        rng, shape, n, last = self.rng, self.shape, self["n"], self["last"]
        if kind == "s" and rng.random() < 0.6:
            return rng.choice([name for name, one in self.floats.items() if list(one.shape) == shape])
        smaller = [rng.choice([1, size]) for size in shape][rng.randint(0, len(shape)) :]
        floats = {"s": shape, "b": smaller, "w": [last, self["columns"]], "row": [last]}
        ints = {"index": (n, shape), "each": (n, [n]), "some": (n, [rng.choice(SHORT)]), "mask": (2, shape)}
        ints["labels"] = last, [math.prod(shape[:-1])]
        if kind in floats:
            text = argument(rng, floats[kind], rng.choice(self.types) if kind == "b" else self.type)
        elif kind == "perm":
            text = f"ints({rng.randrange(1000)}, 999, [{n}]).argsort()"
        else:
            text = "ints({}, {}, {})".format(rng.randrange(1000), *ints[kind]) + (
                " > 0" if kind == "mask" else ""
            )
        name = f"a{len(self.program.setup)}"
        self.program.setup[name] = text
        return name


def _first_shape(rng):
    if rng.random() < 0.12:
        shape = [rng.choice(LONG), *(rng.choice([1, 2, 3, 4]) for _ in range(rng.randint(0, 1)))]
        return rng.sample(shape, len(shape))
    sizes = [
        rng.choice(SHORT if i > 1 else SIZES) if rng.random() > 0.02 else 0 for i in range(rng.randint(1, 4))
    ]
    return sizes[::-1]


def _is_affordable(program, line, values):
    """Two long dimensions can make a product that no machine holds."""
    if all(size < LONG[0] for value in values.values() for size in value.shape) or re.search(
        "dropout|noise", line
    ):
        return True
    scope = Run(program, {}).scope
    given = values | dict(zip(program.setup, scope["setup"](), strict=True))
    result = eval(line, scope, {name: one.detach().to("meta") for name, one in given.items()})
    return result.numel() < MOST_ELEMENTS and not ("attention" in line and result.shape[-2] >= LONG[0])


def _add_line(rng, program, values, types):
    """Gives the values with the new line's among them."""
    name, template = f"v{len(program.body)}", rng.choice(rng.choice(list(TEMPLATES.values())))
    line = template.format_map(Operands(rng, program, values, types))
    assert _is_affordable(program, line, values)
    program.body[name] = line
    program.outputs = program.used = list(program.body)
    tried = program.eager()
    assert tried[name].numel() < MOST_ELEMENTS
    assert tried[name].dim() < 6
    assert tried[name].numel() or rng.random() < 0.3
    assert all(one.double().abs().lt(1e4).all() for one in tried.values())
    return tried


def generate(seed):
    rng, program = random.Random(seed), Program()
    torch.manual_seed(seed)
    types = rng.choice(TYPES)
    program.setup["a0"] = argument(rng, _first_shape(rng), types[0]).replace("False", "True")
    if rng.random() < 0.25:
        program.setup["a1"] = rng.choice(
            ["a0", "a0[1:]", "a0.transpose(0, -1)", "a0[..., ::2]", "a0.detach()"]
        )
    values, length = program.eager(), rng.randint(4, 20)
    for _ in range(10 * length):
        setup, body = dict(program.setup), dict(program.body)
        try:
            values = _add_line(rng, program, values, types)
        except UNSUITABLE:
            program.setup, program.body = setup, body
        if len(program.body) == length:
            break
    names, read = list(program.body), set(re.findall(r"v\d+", " ".join(program.body.values())))
    program.outputs = [name for name in names if rng.random() < (0.1 if name in read else 0.8)] or names[-1:]
    program.used = [name for name in program.outputs[:-1] if rng.random() < 0.7] + program.outputs[-1:]
    if rng.random() < 0.2:
        # Its slope is infinite somewhere, so a tangent of zeros would give NaN.
        program.body["steep"] = f"({rng.choice(names)} * 0).sqrt()"
        program.outputs.append("steep")
    return program
