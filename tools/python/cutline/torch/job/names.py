"""A plan's tensors in the user's words: by module and output."""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Mapping

from torch import fx

from cutline.plan import Plan
from cutline.torch import fx_nodes
from cutline.torch.fx_graph import JointGraph

_USES = {
    "saved": "saved for backward",
    "recomputed": "recomputed",
    "temporary": "temporaries",
    "output": "outputs",
    "gradient": "gradients",
    "workspace": "workspace",
}


def largest_tensors(plan: Plan, joint: JointGraph, outputs: Mapping[fx.Node, str]) -> list[tuple[int, str]]:
    """Those alive at the peak, largest first. The same module in all layers counts as one."""
    sizes: Counter[str] = Counter()
    for size, use, call in plan._plan.alive_at_peak():
        node = joint.nodes.get(call) or joint.nodes.get(call.rpartition(".")[0])
        scope = re.sub(r"\b\d+\b", "*", fx_nodes.scope_of(node)) if node else ""
        place = scope or (node and fx_nodes.source_of(node)) or "the graph"
        what = f'output "{outputs[node]}"' if node and node in outputs and use == "output" else _USES[use]
        sizes[f"{place}: {what}"] += size
    return [(size, text) for text, size in sizes.most_common()]


def parameter_bytes(joint: JointGraph) -> int:
    """Of the inputs that are a module's parameters or buffers."""
    inputs = [entry for entry in joint.document["inputs"] if entry["role"] == "parameter"]
    return sum(
        math.prod(one["shape"]) * fx_nodes.value_of(joint.nodes[one["name"]]).itemsize for one in inputs
    )
