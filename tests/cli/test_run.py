import ctypes
import resource

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

X = np.arange(24, dtype=np.float32).reshape(8, 3)
DY = np.arange(8, dtype=np.float32)


@pytest.fixture
def run_on(cutline, tmp_path):
    def run(graph, inputs, *options):
        save_file(inputs, tmp_path / "in")
        cutline("run", graph, "--inputs=in", "--outputs=out", *options)
        return load_file(tmp_path / "out")

    return run


def test_outputs_and_gradients(run_on, square, target):
    results = run_on(square, {"x": X, "dy": DY}, "--target", target)
    assert results.keys() == {"y", "grad.x"}
    np.testing.assert_array_equal(results["y"], (X * X).sum(1))
    np.testing.assert_array_equal(results["grad.x"], 2 * X * DY[:, None])


def test_summary(cutline, square):
    summary = cutline("run", "-", "--check", input=square.read_text()).stdout
    for text in ["Ran step on cpu", "grad.x  f32[8, 3]", "Peak memory", "every result matches"]:
        assert text in summary


@pytest.mark.parametrize("strides", [[1, 8], [5, 1], [12, 2]])
def test_strided_input(run_on, write_graph, target, strides):
    inputs = {"x": ("f32", [8, 3], {"strides": strides})}
    graph = write_graph(inputs, {"y": ("mul", "%x", 2)}, outputs=["y"], gradients={})
    np.testing.assert_array_equal(run_on(graph, {"x": X}, "--target", target)["y"], 2 * X)


def test_random_inputs_respect_shared_elements(cutline, write_graph, tmp_path):
    inputs = {"x": ("f32", [4, 3], {"strides": [0, 1]})}
    graph = write_graph(inputs, {"y": ("mul", "%x", 2)}, outputs=["y"], gradients={})
    cutline("run", graph, "--check", "--outputs=out")
    assert len(np.unique(load_file(tmp_path / "out")["y"])) == 3


def test_updated_input(run_on, write_graph, target):
    nodes = {"y": ("mul", "%x", 2), "next": ("add", "%x", 1)}
    graph = write_graph({"x": ("f32", [8, 3])}, nodes, outputs=["y"], gradients={}, updates={"x": "next"})
    results = run_on(graph, {"x": X}, "--target", target, "--check")
    np.testing.assert_array_equal(results["y"], 2 * X)
    np.testing.assert_array_equal(results["x"], X + 1)


def test_empty_tensors(run_on, write_graph, target):
    nodes = {"twice": ("mul", "%x", 2), "total": ("sum", "%x")}
    graph = write_graph({"x": ("f32", [0, 3])}, nodes, outputs=["twice", "total"], gradients={})
    results = run_on(graph, {"x": X[:0]}, "--target", target, "--check")
    assert results["twice"].shape == (0, 3)
    assert results["total"] == 0


def test_tangent_of_a_scalar_loss_defaults_to_one(run_on, write_graph, target):
    nodes = {"xx": ("mul", "%x", "%x"), "loss": ("sum", "%xx")}
    graph = write_graph({"x": ("f32", [8, 3])}, nodes, outputs=["loss"], differentiate=["x"])
    np.testing.assert_array_equal(run_on(graph, {"x": X}, "--target", target, "--check")["grad.x"], 2 * X)


def test_results_depend_on_the_seed_and_not_on_the_threads(cutline, write_graph, tmp_path):
    inputs = {"x": ("f32", [300, 500]), "w": ("f32", [500, 400])}
    nodes = {
        "h": ("mm", "%x", "%w"),
        "kept": ("dropout", "%h", 0.5, True),
        "y": ("sum.dim_IntList", "%kept", [0]),
    }
    graph = write_graph(inputs, nodes, outputs=["y"], gradients={})

    def results(seed, threads):
        cutline.environment["OMP_NUM_THREADS"] = str(threads)
        cutline("run", graph, "--seed", seed, "--outputs=out")
        return (tmp_path / "out").read_bytes()

    assert results(seed=1, threads=1) == results(seed=1, threads=3) != results(seed=2, threads=3)


@pytest.mark.parametrize("label", [100_000, -7])
def test_label_out_of_range(cutline, golden, tmp_path, target, label):
    inputs = load_file(golden / "linear_ce_f32.inputs.safetensors")
    next(value for value in inputs.values() if value.dtype == np.int64).flat[1] = label
    save_file(inputs, tmp_path / "in")
    message = cutline.complaint(
        "run", golden / "linear_ce_f32.json", "--target", target, "--inputs=in", "--outputs=out"
    )
    assert f"index {label} is out of range" in message
    assert "node 'gather'" in message
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({"x": X}, "input 'dy', of type f32[8], is missing"),
        ({"X": X, "dy": DY}, "has 'X', which the step has no input for"),
        ({"x": X[:4], "dy": DY}, "input 'x' must be f32[8, 3], but is f32[4, 3]"),
        ({"x": X.astype(np.float64), "dy": DY}, "but is f64[8, 3]"),
    ],
)
def test_wrong_inputs(cutline, square, tmp_path, inputs, message):
    save_file(inputs, tmp_path / "in")
    assert message in cutline.complaint("run", square, "--inputs=in")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--inputs=absent"], "cannot read 'absent'"),
        (["--inputs=step.json"], "step.json: not a safetensors file"),
        (["--outputs=absent/out"], "cannot write 'absent/out'"),
        (["--seed=-1"], "--seed must be"),
        (["--target=tpu"], "tpu"),
        (["--chek"], "--chek"),
    ],
)
def test_wrong_options(cutline, square, options, message):
    assert message in cutline.complaint("run", square, *options)


def test_budget_that_cannot_be_met(cutline, square):
    assert "smallest" in cutline.complaint("run", square, "--peak-memory=1", status=3)


def test_step_too_large_for_memory(cutline, write_graph):
    graph = write_graph({"x": ("f32", [2**21, 2**21])}, {"y": ("exp", "%x")}, outputs=["y"], gradients={})
    assert "GB of memory, but only" in cutline.complaint("run", graph, status=1)


def test_full_disk_leaves_the_earlier_outputs(cutline, square, tmp_path):
    cutline("run", square, "--outputs=out")
    earlier = (tmp_path / "out").read_bytes()
    files = sorted(tmp_path.iterdir())
    # On the simulator, since the limit would also stop the CPU's kernels from being loaded.
    message = cutline.complaint(
        *("run", square, "--target=cuda", "--seed=1", "--outputs=out"),
        status=1,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (64, 64)),
    )
    assert "cannot write 'out'" in message
    assert (tmp_path / "out").read_bytes() == earlier
    assert sorted(tmp_path.iterdir()) == files


def test_a_gpus_step_does_not_start_openmp(cutline, golden):
    cutline.environment["OMP_DISPLAY_ENV"] = "true"
    for target in ("cpu", "cuda"):
        done = cutline("run", golden / "linear_ce_f32.json", "--target", target)
        assert ("OPENMP" in done.stdout + done.stderr) == (target == "cpu")


def test_check_fails_on_other_results(cutline, square, tmp_path):
    cutline("compile", square, "--target=cpu", "-o", "bundle")
    (tmp_path / "bundle/source.graph.json").write_text(square.read_text().replace('"%gx", 2', '"%gx", 2.01'))
    message = cutline("run", "bundle", "--check", status=1).stderr
    assert "1 of 2 results differ" in message
    assert "'grad.x' is off by 5.0e-03" in message


def has_driver():
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError:
        return False
    return True


@pytest.mark.skipif(has_driver(), reason="this machine has a CUDA driver")
def test_no_driver(cutline, square):
    del cutline.environment["LD_LIBRARY_PATH"]
    assert "no CUDA driver is installed" in cutline.complaint("run", square, "--target=cuda", status=1)


def test_kernels_suit_the_device(cutline, square):
    cutline("compile", square, "--target=cuda", "--arch=sm_90", "-o", "bundle")
    cutline.environment["CUTLINE_GPUSIM_ARCH"] = "sm_86"
    assert cutline.json("run", square, "--target=cuda")["arch"] == "sm_86"
    assert "compiled for sm_90" in cutline.complaint("run", "bundle")


def test_repeats_are_timed_and_leave_the_results_alone(cutline, write_graph, tmp_path, target):
    graph = write_graph(
        {"x": ("f32", [5])},
        {"next": ("add", "%x", 1), "y": ("mul", "%x", 2)},
        outputs=["y"],
        updates={"x": "next"},
    )
    assert "warm_step_seconds" not in cutline.json("run", graph, "--target", target, "--outputs=once")
    assert (
        cutline.json("run", graph, "--target", target, "--outputs=often", "--repeat=3")["warm_step_seconds"]
        > 0
    )
    assert (tmp_path / "once").read_bytes() == (tmp_path / "often").read_bytes()
