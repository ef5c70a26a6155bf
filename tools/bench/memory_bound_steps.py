"""Small training steps with no matmul, whose speed is set by the bytes that they move."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

Json = dict[str, Any]
ELEMENT_BYTES = {"f32": 4, "bf16": 2}
ROW_LENGTHS = [64, 768, 4096, 50257, 128256]


@dataclass
class Step:
    # Of a step on `x`, which is [rows, columns]. The last node is the output.
    nodes: Callable[[int], list[Json]]
    # The inputs beside `x`, each a vector along the row.
    weights: tuple[str, ...] = ()
    # How many tensors of x's size forward and backward must read or write between them.
    least_tensors: int = 5
    labelled: bool = False

    def graph(self, rows: int, columns: int, dtype: str) -> Json:
        inputs = [{"name": "x", "dtype": dtype, "shape": [rows, columns]}]
        inputs += [{"name": name, "dtype": dtype, "shape": [columns]} for name in self.weights]
        if self.labelled:
            inputs.append({"name": "labels", "dtype": "i64", "shape": [rows]})
        nodes = self.nodes(columns)
        return {
            "format": "cutline-graph",
            "version": 1,
            "name": "step",
            "inputs": inputs,
            "nodes": nodes,
            "outputs": [nodes[-1]["name"]],
            "differentiate": ["x", *self.weights],
        }

    def least_bytes(self, rows: int, columns: int, dtype: str) -> int:
        """Each pass reads the labels. A weight is read once, and its gradient written."""
        elements = (self.least_tensors * rows + 2 * len(self.weights)) * columns
        return elements * ELEMENT_BYTES[dtype] + self.labelled * 2 * 8 * rows


def node(name: str, op: str, *args: object) -> Json:
    return {"name": name, "op": op, "args": list(args)}


STEPS = {
    "softmax": Step(lambda _: [node("y", "softmax", "%x", 1)]),
    "cross_entropy": Step(lambda _: [node("y", "cross_entropy", "%x", "%labels")], (), 3, labelled=True),
    "layer_norm": Step(lambda n: [node("y", "layer_norm", "%x", [n], "%w", "%b")], ("w", "b")),
    "rms_norm": Step(lambda n: [node("y", "rms_norm", "%x", [n], "%w")], ("w",)),
    "bias_gelu_dropout": Step(
        lambda _: [
            node("z", "add", "%x", "%b"),
            node("g", "gelu", "%z"),
            node("y", "dropout", "%g", 0.1, True),
        ],
        ("b",),
    ),
    "transpose": Step(lambda _: [node("y", "t", "%x")], (), 4),
}
