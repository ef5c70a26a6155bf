"""The package without a framework."""

import inspect
import json
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cutline
import numpy as np
import pytest
from safetensors.numpy import load_file


@pytest.fixture
def square():
    """y = sum(x * x, 1), and `count` goes up by one."""
    document = {
        "format": "cutline-graph",
        "version": 1,
        "name": "square",
        "inputs": [
            {"name": "x", "dtype": "f32", "shape": [8, 3]},
            {"name": "count", "dtype": "i64", "shape": [2]},
        ],
        "nodes": [
            {"name": "xx", "op": "mul", "args": ["%x", "%x"]},
            {"name": "y", "op": "sum", "args": ["%xx", [1]]},
            {"name": "next", "op": "add", "args": ["%count", 1]},
        ],
        "outputs": ["y"],
        "updates": {"count": "next"},
        "differentiate": ["x"],
    }
    return cutline.Graph.from_json(json.dumps(document))


def inputs(**changes):
    return {"x": np.ones((8, 3), np.float32), "count": np.zeros(2, np.int64)} | changes


def run_python(*arguments, **options):
    return subprocess.run(
        [sys.executable, *arguments], check=True, text=True, stdout=subprocess.PIPE, **options
    ).stdout


def test_plan_is_the_commands(golden, with_simulator):
    plan = cutline.partition(
        cutline.Graph.load(golden / "mlp_block.json"), peak_memory="min", no_rewrite=True
    )
    command = "partition", golden / "mlp_block.json", "--peak-memory=min", "--no-rewrite", "--json"
    assert plan.summary == json.loads(run_python("-m", "cutline", *command, env=with_simulator))


def test_order_has_what_is_recomputed(golden):
    plan = cutline.partition(cutline.Graph.load(golden / "cos_cos.json"), saved_bytes=0)
    assert (plan.saved, plan.saved_bytes) == ([], 0)
    assert plan.forward == ["add", "add_1", "add_2", "cos", "cos_1"]
    assert plan.recomputed == plan.forward[:4] == [name for name in plan.backward if name in plan.forward]


def test_graph_survives_a_file_and_a_pickle(square, tmp_path):
    square.save(tmp_path / "square.json")
    assert (
        pickle.loads(pickle.dumps(cutline.Graph.load(tmp_path / "square.json"))).to_json() == square.to_json()
    )


def test_an_updated_input_may_not_overlap_itself(square):
    document = json.loads(square.to_json())
    document["inputs"][1]["strides"] = [0]
    with pytest.raises(cutline.UserError, match="'count' is updated, but its strides"):
        cutline.compile(cutline.Graph.from_json(json.dumps(document)))


def test_threads_share_a_step_from_a_bundle(golden, tmp_path):
    cutline.compile(cutline.Graph.load(golden / "linear_ce_f32.json")).save(tmp_path / "bundle")
    step, given = (
        cutline.Step.load(tmp_path / "bundle"),
        load_file(golden / "linear_ce_f32.inputs.safetensors"),
    )
    with ThreadPoolExecutor(3) as pool:
        for results in pool.map(step.run, [given] * 6):
            for name, want in load_file(golden / "linear_ce_f32.expected.safetensors").items():
                np.testing.assert_allclose(np.from_dlpack(results[name]), want, atol=1e-5 * abs(want).max())


def test_arrays_may_have_any_layout_and_are_updated_in_place(square):
    step = cutline.compile(square)
    x, counts = np.arange(24, dtype=np.float32).reshape(3, 8).T[::-1], np.zeros(4, np.int64)
    x.flags.writeable = False
    outputs, tape = step.forward({"x": x, "count": counts[1::2]})
    gradients = step.backward(tape, {"tangent.y": np.ones(8, np.float32)})
    np.testing.assert_array_equal(np.from_dlpack(outputs["y"]), (x * x).sum(1))
    np.testing.assert_array_equal(np.from_dlpack(gradients["x"]), 2 * x)
    assert counts.tolist() == [0, 1, 0, 1]


def test_a_tape_outlives_a_refusal_and_serves_once(square):
    step, tangents = cutline.compile(square), {"tangent.y": np.ones(8, np.float32)}
    _, tape = step.forward(inputs())
    with pytest.raises(cutline.UserError, match="is missing"):
        step.backward(tape)
    with pytest.raises(cutline.UserError, match="not from this step"):
        cutline.compile(square).backward(tape, tangents)
    step.backward(tape, tangents)
    with pytest.raises(cutline.UserError, match="already run"):
        step.backward(tape, tangents)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"x": np.ones((8, 3))}, r"'x' must be f32\[8, 3\], but is f64\[8, 3\]"),
        ({"x": np.ones((8, 3), np.complex64)}, "element type"),
        ({"x": [1.0]}, "DLPack"),
        ({"z": np.ones(1)}, "no input named 'z'"),
        ({"count": np.broadcast_to(np.int64(0), 2)}, "read-only"),
    ],
)
def test_bad_inputs_are_named(square, changes, message):
    with pytest.raises(cutline.UserError, match=message):
        cutline.compile(square).forward(inputs(**changes))


def test_each_kind_of_error_has_its_class(square):
    with pytest.raises(cutline.UserError, match="no option 'budget'"):
        cutline.partition(square, budget=1)
    with pytest.raises(cutline.BudgetError, match="smallest peak"):
        cutline.partition(square, peak_memory=1)
    with pytest.raises(cutline.MachineError, match="No space left"):
        square.save("/dev/full")


def test_example_needs_no_pytorch(with_simulator):
    example = Path(__file__).parents[2] / "docs/examples/api/step.py"
    script = f"import runpy, sys; runpy.run_path({str(example)!r}); assert 'torch' not in sys.modules"
    assert "loss 1.098612" in run_python("-c", script, env=with_simulator)


def test_a_recording_replays_on_each_new_batch(square, with_simulator):
    script = Path(__file__).with_name("recorded_square.py")
    assert json.loads(run_python(script, input=square.to_json(), env=with_simulator)) == [
        {"y": [12] * 8, "grad.x": [[4] * 3] * 8, "count": [1, 1]},
        {"y": [27] * 8, "grad.x": [[6] * 3] * 8, "count": [2, 2]},
    ]


def test_a_parameter_is_taken_wherever_it_lies(square):
    import torch

    class OnGpu(torch.Tensor):
        """Takes the path of a GPU's tensor, on which the step asks for the capsule itself."""

        def __dlpack_device__(self):
            return 2, 0

        def __dlpack__(self, stream):
            streams.append(stream)
            return self.as_subclass(torch.Tensor).__dlpack__()

    step, streams = cutline.compile(square), []
    for x in torch.full((8, 3), 2.0), torch.full((8, 3), 2.0).as_subclass(OnGpu):
        outputs, _ = step.forward(inputs(x=torch.nn.Parameter(x)))
        assert np.from_dlpack(outputs["y"]).tolist() == [12] * 8
    assert streams == [1]
    with pytest.raises(cutline.UserError, match="'x' does not give its memory"):
        step.forward(inputs(x=torch.ones(8, 3, dtype=torch.cfloat).conj().as_subclass(OnGpu)))


def test_a_cpu_step_cannot_be_recorded(square):
    with pytest.raises(cutline.UserError, match="compiled for cuda"):
        cutline.compile(square).record(inputs())


def test_signatures_stay():
    """These are promised to users. Add to them; change none."""
    promised = {
        cutline.Graph.load: "path",
        cutline.Graph.from_json: "text",
        cutline.Graph.save: "self path",
        cutline.Plan.explain: "self value",
        cutline.Plan.write_report: "self path",
        cutline.partition: "graph options",
        cutline.compile: "source arch gpu options",
        cutline.Step.load: "bundle gpu",
        cutline.Step.save: "self bundle",
        cutline.Step.forward: "self inputs seed",
        cutline.Step.backward: "self tape tangents",
        cutline.Step.run: "self inputs seed",
        cutline.Step.record: "self inputs",
        cutline.Step.release_memory: "self",
        cutline.Recording.forward: "self seed",
    }
    assert {function: " ".join(inspect.signature(function).parameters) for function in promised} == promised
    assert {"saved", "recomputed", "saved_bytes", "peak_bytes", "summary", "forward", "backward"} <= {
        *dir(cutline.Plan)
    }
    assert {"inputs", "tangents", "outputs", "gradients", "peak_bytes"} <= {*dir(cutline.Step)}
    options = "model distance_base device target objective saved_bytes peak_memory no_rewrite"
    assert {*options.split()} <= {*cutline.CutOptions.__annotations__}
