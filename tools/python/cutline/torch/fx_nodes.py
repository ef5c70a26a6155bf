"""What one node of a joint FX graph is: a view, an effect, a random draw, and where it came from."""

from __future__ import annotations

import functools
import math
import operator
import re
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import torch
from torch import fx

from cutline import _core

from . import _private, _private_joint, _private_sizes

aten = torch.ops.aten

_FRAME = re.compile(r'File "([^"]+)", line (\d+)')
_TORCH_FOLDER = str(Path(torch.__file__).parent) + "/"


def value_of(node: fx.Node) -> Any:
    """The tracer's example of the node's result."""
    if node.op == "get_attr":
        return operator.attrgetter(str(node.target))(node.graph.owning_module)
    return node.meta.get("val")


def is_number(node: fx.Node) -> bool:
    return isinstance(value_of(node), _private_sizes.Symbolic | int | float)


def forward_inputs(module: fx.GraphModule) -> list[fx.Node]:
    return [
        node
        for node in module.graph.find_nodes(op="placeholder")
        if not _private_joint.is_backward_input(node)
    ]


def op_name(node: fx.Node) -> str:
    """As a graph file spells it: "add.Tensor", "prims.iota", "higher_order.cond", "python.mul"."""
    if _private.is_operator(node.target):
        return _name_of_operator(node.target)
    space = "higher_order" if _private.is_higher_order(node.target) else "python"
    return f"{space}.{getattr(node.target, '__name__', node.target)}"


@functools.cache
def _name_of_operator(target: object) -> str:
    return str(target).removeprefix("aten.").removesuffix(".default")


def op_family(node: fx.Node) -> str:
    """The name without its overload: "add"."""
    return op_name(node).partition(".")[0]


def is_builtin(node: fx.Node) -> bool:
    return _private.is_operator(node.target) and getattr(node.target, "namespace", "") in ("aten", "prims")


def is_selection(node: fx.Node) -> bool:
    """Whether it picks one of a call's several results."""
    return node.target is operator.getitem and isinstance(node.args[0], fx.Node)


def is_view(node: fx.Node) -> bool:
    return bool(getattr(node.target, "is_view", False)) or node.target is aten._unsafe_view.default


def is_alias(node: fx.Node) -> bool:
    """Whether it stands for memory that its first operand made."""
    return is_view(node) or is_selection(node)


def is_tuple(node: fx.Node) -> bool:
    return isinstance(value_of(node), list | tuple | dict)


def replaces_storage(node: fx.Node) -> bool:
    """Whether it is what `tensor.data = other` becomes."""
    return op_name(node) in ("set_.source_Tensor", "shallow_copy_data_")


def is_collective(node: fx.Node) -> bool:
    return _core.is_collective(op_name(node))


def has_effect(node: fx.Node) -> bool:
    """Whether it must run, once and in its own pass, even if nothing reads its result."""
    if node.op != "call_function":
        return False
    return node.is_impure(False) or (not is_builtin(node) and _core.has_effect(op_name(node)))


def draws_from_generator(node: fx.Node) -> bool:
    """Whether it advances one of PyTorch's generators, so that running it again would draw other numbers."""
    if node.op != "call_function" or not _private.is_operator(node.target):
        return False
    if op_name(node) in ("prims.inductor_seeds", "prims.inductor_seed"):
        return True
    if torch.Tag.nondeterministic_seeded not in getattr(node.target, "tags", ()):
        return False
    # Attention is tagged whether or not it drops anything, and its backward replays forward's draw.
    chance = _private.argument_named(node, "dropout_p")
    return not (isinstance(chance, int | float) and (chance == 0 or "backward" in op_name(node)))


def subgraph_nodes(node: fx.Node) -> list[fx.Node]:
    """The nodes of the graphs that a higher-order op is given, at any depth."""
    given = [value_of(arg) for arg in node.all_input_nodes if arg.op == "get_attr"]
    modules = [inner for one in given if isinstance(one, fx.GraphModule) for inner in one.modules()]
    return [inner for module in modules if isinstance(module, fx.GraphModule) for inner in module.graph.nodes]


def closure(nodes: Iterable[fx.Node], step: Callable[[fx.Node], Iterable[fx.Node]]) -> set[fx.Node]:
    """`nodes` and whatever repeated steps reach from them."""
    reached = set(nodes)
    pending = list(reached)
    while pending:
        fresh = [node for node in step(pending.pop()) if node not in reached]
        reached.update(fresh)
        pending.extend(fresh)
    return reached


def scope_of(node: fx.Node) -> str:
    """Dynamo's "L['self']._modules['layers'][0].mlp" becomes "layers.0.mlp"."""
    path = re.sub(r"^(getattr\()*[LG]\['(self|mod|fn)'\]", "", _private_joint.module_path(node))
    words = re.findall(r"[^.\[\]'\"(), ]+", path)
    return ".".join(word for word in words if word not in ("_modules", "_orig_mod", "getattr", "L", "G"))


def source_of(node: fx.Node) -> str:
    """The innermost line outside PyTorch itself: "model.py:41"."""
    frames = _FRAME.findall(node.meta.get("stack_trace") or "")
    own = [frame for frame in frames if not frame[0].startswith((_TORCH_FOLDER, "<"))] or frames
    return f"{Path(own[-1][0]).name}:{own[-1][1]}" if own else ""


def flops_of(node: fx.Node, hint: Callable[[Any], Any]) -> int | None:
    """Matmul, convolution and attention work, if the op is known to have any."""

    def plain(value: Any) -> Any:
        return torch.Size(map(hint, value.shape)) if isinstance(value, torch.Tensor) else hint(value)

    name, formula = op_name(node), _private.flop_formula(node.target)
    is_attention = name.startswith(("_scaled_dot_product", "_flash_attention"))
    if not formula and not is_attention:
        return None
    if not is_builtin(node):
        # Formulas for other ops may want more than shapes.
        return None
    args, kwargs = _private.tree_map(plain, fx.node.map_arg((node.args, node.kwargs), value_of))
    if is_attention:
        # Backward makes the scores again and then four gradients: five products against forward's two.
        (query, key), products = (args[1:3], 5) if "backward" in name else (args[:2], 2)
        # The flash kernel itself has heads after the length, and no batch if sequences are packed.
        dim = -2 if name.startswith("_scaled_dot_product") else 1
        if dim == 1 and len(key) != 4:
            return None
        keys, window = key[dim], kwargs.get("window_size_left") or 0
        if window > 0:
            keys = min(keys, window + 1)
        elif _private.argument_named(node, "is_causal") is True and query[dim] == keys:
            # Kernels skip what is masked.
            keys = (keys + 1) // 2
        return int(2 * products * math.prod(query) * keys)
    try:
        return int(formula(*args, **kwargs, out_val=_private.tree_map(plain, value_of(node))))
    except (AssertionError, AttributeError, TypeError):
        # The formulas for ragged attention read tensors' contents, and unknown sizes may not match.
        return None
