"""Cutline away from the checkout. `./dev test --all` first makes the wheel and the GPU kit's environment."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
KIT = ROOT / "build-gpu-kit"
KIT_ENVIRONMENT = ROOT / ".tools/kit"

pytestmark = pytest.mark.slow

TRAINING_STEP = """
import copy, sys, torch
model = torch.nn.Sequential(torch.nn.Linear(16, 64), torch.nn.GELU(), torch.nn.Linear(64, 4))
twin, plans, x = copy.deepcopy(model), [], torch.randn(32, 16)
for one in twin, torch.compile(model, backend="cutline", options={"on_plan": plans.append}):
    one(x).square().mean().backward()
    torch.optim.SGD(one.parameters(), lr=0.1).step()
torch.testing.assert_close(model.state_dict(), twin.state_dict())
assert len(plans) == 1
print(sys.modules["cutline"].__file__)
"""


def output_of(*command, folder, **more):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"} | more
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-6000:] + done.stderr[-6000:]
    return done.stdout


@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_an_install_trains(origin, tmp_path):
    venv = tmp_path / "venv"
    output_of(KIT_ENVIRONMENT / "bin/python", "-m", "venv", venv, folder=tmp_path)
    # PyTorch is borrowed, since it is several GB.
    packages = "lib/python*/site-packages"
    (next(venv.glob(packages)) / "pytorch.pth").write_text(str(next(KIT_ENVIRONMENT.glob(packages))))
    wanted = next(KIT.glob("*.whl")) if origin == "wheel" else f"git+{ROOT.as_uri()}"
    output_of(venv / "bin/python", "-m", "pip", "install", "--no-deps", wanted, folder=tmp_path)

    cache = {"CUTLINE_CACHE_DIR": str(tmp_path / "cache")}
    assert output_of(venv / "bin/python", "-c", TRAINING_STEP, folder=tmp_path, **cache).startswith(str(venv))
    output_of(
        venv / "bin/cutline", "run", ROOT / "docs/examples/mlp.json", "--check", folder=tmp_path, **cache
    )


def test_the_gpu_kit_passes_a_rehearsal_with_nothing_of_the_build_tree(tmp_path):
    for name in output_of("git", "ls-files", "-z", folder=ROOT).split("\0")[:-1]:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, tmp_path / name)
    shutil.copytree(KIT, tmp_path / KIT.name, symlinks=True, ignore=shutil.ignore_patterns("results.*"))
    assert sum(file.lstat().st_size for file in tmp_path.rglob("*")) < 60 << 20

    path = f"{KIT_ENVIRONMENT / 'bin'}:{os.environ['PATH']}"
    output_of("./dev", "bench", "gpu", "--rehearse", folder=tmp_path, PATH=path, HF_HUB_OFFLINE="1")
    lines = map(json.loads, (tmp_path / KIT.name / "results.jsonl").read_text().splitlines())
    assert {line["outcome"] for line in lines if "outcome" in line} == {"passed"}
    assert json.loads((tmp_path / KIT.name / "device.json").read_text())["bytes_per_second"] > 0
