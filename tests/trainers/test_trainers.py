"""The examples in docs/trainers.md train a pretrained model as eager does, within a budget that binds."""

import json
import subprocess
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

HERE = Path(__file__).parent
PYTHON = HERE.parents[1] / ".tools/trainers/bin/python"
# The budget, as a share of eager's peak. TRL's own checkpointing leaves little to gain.
SHARES = {
    "Trainer": 0.72,
    "PEFT": 0.6,
    "TRL's SFT": 1.06,
    "TRL's DPO": 1.06,
    "Lightning": 0.72,
    "accelerate": 0.65,
    "FSDP2": 0.8,
}


def run(folder, heading, *arguments):
    ranks = ["-m", "torch.distributed.run", "--standalone", "--nproc-per-node", "2"] * (heading == "FSDP2")
    command = [PYTHON, *ranks, HERE / "run_example.py", heading, *arguments]
    folder.mkdir(exist_ok=True)
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-4000:]
    return json.loads(done.stdout.splitlines()[-1])


def test_every_example_is_run():
    page = (HERE.parents[1] / "docs/trainers.md").read_text()
    assert [line[4:] for line in page.splitlines() if line.startswith("### ")] == [*SHARES]


@pytest.mark.parametrize("heading", SHARES)
def test_example(heading, tmp_path):
    eager = run(tmp_path / "eager", heading, "eager")
    mebibytes = int(eager["peak_mib"] * SHARES[heading])
    ours = run(tmp_path / "ours", heading, f"{mebibytes}MiB")
    # TRL computes in bf16.
    tolerance = 1e-2 if "TRL" in heading else 1e-4
    assert ours["losses"] == pytest.approx(eager["losses"], rel=tolerance)
    assert ours["evaluations"] == pytest.approx(eager["evaluations"], rel=tolerance)
    assert (ours["tokens"], ours["warnings"]) == (eager["tokens"], [])
    assert ours["graphs"] > 0
    assert ours["peak_mib"] <= mebibytes

    if heading == "Trainer":
        resumed = run(tmp_path / "ours", heading, f"{mebibytes}MiB", "output/checkpoint-2")
        assert resumed["losses"] == pytest.approx(eager["losses"][4:], rel=tolerance)
        assert resumed["peak_mib"] <= mebibytes
