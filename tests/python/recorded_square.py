"""Replays the graph on standard input, y = sum(x * x, 1), on two batches. It needs a GPU or the simulator."""

import json
import sys

import cutline
import numpy as np


def copy(source, destination, spec):
    """Moves an array to or from the GPU with a step that updates its input."""
    described = {"dtype": spec.dtype, "shape": spec.shape}
    document = {
        "format": "cutline-graph",
        "version": 1,
        "inputs": [{"name": "from", **described}, {"name": "to", **described}],
        "nodes": [{"name": "copy", "op": "clone", "args": ["%from"]}],
        "outputs": [],
        "gradients": {},
        "updates": {"to": "copy"},
    }
    step = cutline.compile(cutline.Graph.from_json(json.dumps(document)), target="cuda")
    step.forward({"from": source, "to": destination})


def fetched(array, spec):
    result = np.zeros(spec.shape, {"f32": np.float32, "i64": np.int64}[spec.dtype])
    copy(array, result, spec)
    return result.tolist()


step = cutline.compile(cutline.Graph.from_json(sys.stdin.read()), target="cuda")
x_spec, count_spec, y_spec = step.inputs["x"], step.inputs["count"], step.outputs["y"]
recording = step.record(
    {"x": np.zeros((8, 3), np.float32), "count": np.zeros(2, np.int64), "tangent.y": np.ones(8, np.float32)}
)
del step
seen = []
for value in (2, 3):
    copy(np.full((8, 3), value, np.float32), recording.inputs["x"], x_spec)
    recording.forward()
    recording.backward()
    recording.wait()
    seen.append(
        {
            "y": fetched(recording.outputs["y"], y_spec),
            "grad.x": fetched(recording.gradients["x"], x_spec),
            "count": fetched(recording.inputs["count"], count_spec),
        }
    )
print(json.dumps(seen))
