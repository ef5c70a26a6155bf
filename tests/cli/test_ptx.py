"""NVIDIA's assembler is the one judge of our PTX that we did not write."""

import json
import os
import re
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
PTXAS = re.search(r"CUTLINE_PTXAS:FILEPATH=(.*)", (ROOT / "build/CMakeCache.txt").read_text())[1]
FULL_SIZE_STEP = ROOT / "docs/examples/linear_ce.json"


def assert_assembles_without_spills(bundle, arch):
    kernels = list(bundle.glob("*.ptx"))
    assert kernels
    for kernel in kernels:
        command = [PTXAS, "-v", f"-arch={arch}", "-o", os.devnull, kernel]
        done = subprocess.run(command, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        assert set(re.findall(r"(\d+) bytes spill", done.stderr)) == {"0"}, done.stderr


@pytest.mark.parametrize("arch", ["sm_80", "sm_90", "sm_100", "sm_120"])
def test_the_full_size_step_assembles_and_moves_the_logits_three_times(cutline, tmp_path, arch):
    plan = cutline.json("compile", FULL_SIZE_STEP, "--target", "cuda", "--arch", arch, "-o", "bundle")
    assert_assembles_without_spills(tmp_path / "bundle", arch)
    fused = [launch for launch in plan["kernels"] if launch["kind"] == "fused"]
    moved = sum(launch["bytes_read"] + launch["bytes_written"] for launch in fused)
    assert 3 <= moved / (32768 * 50257 * 2) <= 3.1


def test_a_whole_transformer_assembles(cutline, tmp_path, golden):
    cutline("compile", golden / "llama.json", "--target", "cuda", "--arch", "sm_90", "-o", "bundle")
    assert_assembles_without_spills(tmp_path / "bundle", "sm_90")


def test_the_logits_move_16_bytes_at_a_time(cutline, tmp_path):
    cutline("compile", FULL_SIZE_STEP, "--target", "cuda", "-o", "bundle")
    kernels = [kernel.read_text() for kernel in (tmp_path / "bundle").glob("*.ptx")]
    over_logits = [kernel for kernel in kernels if ".maxntid 512" in kernel]
    assert len(over_logits) == 2
    assert all(re.search(r"ld\.global(\.nc)?\.(v4\.b32|v2\.b64)", kernel) for kernel in over_logits)
    assert sum(bool(re.search(r"st\.global\.(v4\.b32|v2\.b64)", kernel)) for kernel in over_logits) == 1


@pytest.mark.parametrize(("arch", "reads"), [("sm_80", 2), ("sm_90", 1)])
def test_clusters_read_a_long_row_once(cutline, write_graph, tmp_path, arch, reads):
    graph = write_graph({"x": ("bf16", [256, 50257])}, {"y": ("softmax", "%x", 1)}, outputs=["y"])
    [launch] = cutline.json("compile", graph, "--target", "cuda", "--arch", arch, "-o", "bundle")["kernels"]
    assert launch["bytes_read"] == reads * launch["bytes_written"]
    assert_assembles_without_spills(tmp_path / "bundle", arch)
    cutline.environment["CUTLINE_GPUSIM_REPORT"] = str(tmp_path / "report")
    cutline("run", "bundle")
    counted = json.loads((tmp_path / "report").read_text().splitlines()[0])
    assert counted["bytes_read"] == pytest.approx(launch["bytes_read"], rel=0.01)


@pytest.mark.parametrize("dtype", ["f32", "bf16"])
@pytest.mark.parametrize("columns", [50257, 128256])
def test_a_norm_over_long_rows_keeps_its_column_sums_on_chip(cutline, write_graph, tmp_path, dtype, columns):
    # With fewer rows, filling the card takes partial sums that are a large share of the traffic.
    rows = 2048
    inputs = {"x": (dtype, [rows, columns]), "w": (dtype, [columns]), "b": (dtype, [columns])}
    nodes = {"y": ("layer_norm", "%x", [columns], "%w", "%b")}
    graph = write_graph(inputs, nodes, outputs=["y"], differentiate=list(inputs))
    launches = cutline.json("compile", graph, "--target", "cuda", "--arch", "sm_90", "-o", "bundle")[
        "kernels"
    ]
    least = 5 * rows * columns * {"f32": 4, "bf16": 2}[dtype]
    assert sum(launch["bytes_read"] + launch["bytes_written"] for launch in launches) <= 1.1 * least
    assert_assembles_without_spills(tmp_path / "bundle", "sm_90")


def test_a_dry_sample_scales_to_what_the_whole_launch_does(cutline, write_graph, tmp_path):
    graph = write_graph({"x": ("f32", [2048, 512])}, {"y": ("softmax", "%x", 1)}, outputs=["y"])
    cutline("compile", graph, "--target", "cuda", "-o", "bundle")
    cutline.environment["CUTLINE_GPUSIM_REPORT"] = str(tmp_path / "report")
    cutline("run", "bundle")
    whole = json.loads((tmp_path / "report").read_text().splitlines()[0])
    cutline.environment |= {"CUTLINE_GPUSIM_DRY": "1", "CUTLINE_GPUSIM_SAMPLES": str(tmp_path)}
    cutline("run", "bundle")
    sample = json.loads((tmp_path / f"{whole['kernel']}.json").read_text())
    scale = sample["blocks"] / sample["sampled_blocks"]
    assert scale > 1
    assert scale * sample["sectors"] == pytest.approx(2 * 2048 * 512 * 4 / 32)
    assert scale * sum(sample["issues"].values()) == pytest.approx(whole["warp_instructions"], rel=0.01)
