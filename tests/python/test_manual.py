"""The manual's examples run as they are written and give what it says, and its links lead somewhere."""

import itertools
import json
import math
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import cutline
import cutline.torch
import numpy as np
import pytest
import torch
from safetensors.numpy import load_file, save_file

ROOT = Path(__file__).resolve().parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(languages):
    """tests/trainers runs the trainers' examples."""
    for page in PAGES:
        whole = page.read_text().partition("### Trainer\n")[0]
        for text in re.findall(rf"^```(?:{languages})\n(.*?)^```", whole, re.MULTILINE | re.DOTALL):
            yield page.stem, text


# Each with the lines that the page shows under it.
COMMANDS = [
    pytest.param(command, shown, id=page)
    for page, text in blocks("sh|console")
    for command, shown in re.findall(
        r"^(?:\$ |\./dev gpusim )?(?:build/bin/)?(cutline .*)\n((?:(?!\$ |cutline |build/|\./).*\n)*)",
        text,
        re.MULTILINE,
    )
]
# Of the classifier example, where x is ones and every class has the same weights.
LOSS, GRADIENT = math.log(3), np.outer([-1 / 6, 1 / 3, -1 / 6], np.ones(4))


@pytest.fixture(autouse=True)
def readers_folder(tmp_path, monkeypatch):
    """The files that the manual takes its reader to have."""
    (tmp_path / "docs").symlink_to(ROOT / "docs")
    shutil.copy(ROOT / "docs/examples/api/classifier.json", tmp_path / "step.json")
    batch = {"x": np.ones((2, 4), np.float32), "w": np.ones((3, 4), np.float32), "target": np.array([0, 2])}
    save_file(batch, tmp_path / "batch.safetensors")
    monkeypatch.chdir(tmp_path)


def check_partition(words, printed, run):
    plan = json.loads(run("--json"))
    given = dict(itertools.pairwise(words))
    for option, total in ("--peak-memory", "peak_bytes"), ("--saved-bytes", "saved_bytes"):
        if size := re.fullmatch(r"(\d+)([MG])(i?)B", given.get(option, "")):
            assert plan[total] <= int(size[1]) * (1024 if size[3] else 1000) ** (2 + (size[2] == "G"))
    if given.get("--peak-memory") == "min":
        assert plan["peak_bytes"] == json.loads(run("--json", "--frontier"))["frontier"][0]["peak_bytes"]
    if "--frontier" in words:
        assert all(str(point["peak_bytes"]) in printed for point in plan["frontier"])
    elif "--explain" in words:
        assert plan["explanation"]["reason"] in printed
    elif "--compare" in words:
        assert all(one["name"] in printed for one in plan["comparison"]["saved_only_here"])
    else:
        assert all(name in printed for name in plan["saved"])


def check_run(words, printed, run):
    if "--check" in words:
        assert json.loads(run("--json"))["check"]["passed"]
    else:
        results = load_file(words[words.index("--outputs") + 1])
        assert results["loss"] == pytest.approx(LOSS)
        np.testing.assert_allclose(results["grad.w"], GRADIENT, atol=1e-6)


def check_compile(words, printed, run):
    assert cutline.Step.load(words[-1]).peak_bytes == json.loads(run("--json"))["peak_bytes"]


def check_view(words, printed, run):
    page = Path(words[-1]).read_text()
    assert all(name in page for name in cutline.partition(cutline.Graph.load(words[2])).saved)


CHECKS = {"partition": check_partition, "run": check_run, "compile": check_compile, "view": check_view}


@pytest.mark.parametrize(("command", "shown"), COMMANDS)
def test_command(command, shown, with_simulator):
    words = shlex.split(command, comments=True)

    def run(*more):
        environment = with_simulator | {"PATH": str(ROOT / "build/bin")}
        done = subprocess.run([*words, *more], env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    printed = run()
    if shown:
        assert re.fullmatch(re.escape(shown).replace(re.escape("...\n"), ".*"), printed, re.DOTALL), printed
    else:
        CHECKS[words[1]](words, printed, run)


def gradients(model, argument):
    return torch.autograd.grad(model(argument).square().mean(), [*model.parameters()])


@pytest.mark.parametrize("code", [pytest.param(text, id=page) for page, text in blocks("python")])
def test_python(code):
    def build_model():
        return torch.nn.Sequential(torch.nn.Embedding(10, 4), torch.nn.Linear(4, 3), torch.nn.Tanh())

    torch.compiler.reset()
    model, tokens = build_model(), torch.arange(10)
    names = {"torch": torch, "cutline": cutline, "model": model, "build_model": build_model}
    torch.manual_seed(0)
    exec(code, names)

    if "tape" in names:
        assert np.from_dlpack(names["outputs"]["loss"]) == pytest.approx(LOSS)
        np.testing.assert_allclose(
            np.from_dlpack(names["step"].run(names["inputs"])["grad.w"]), GRADIENT, atol=1e-6
        )
    elif "step" in names:
        x, model = torch.randn(512, 64), names["model"]
        assert all(one.grad.abs().sum() > 0 for one in model.parameters())
        torch.testing.assert_close(
            torch.autograd.grad(names["step"](x).square().mean(), [*model.parameters()]), gradients(model, x)
        )
    elif "bilinear" in names:
        x, w, y = torch.randn(5, 3), torch.randn(2, 3, 4), torch.randn(5, 4)
        torch.testing.assert_close(names["bilinear"](x, w, y), torch.nn.functional.bilinear(x, y, w))
    elif "export(" in code:
        assert [8, 4096] in [one["shape"] for one in json.loads(Path("step.json").read_text())["inputs"]]
    elif "prepare(" in code:
        eager = build_model()
        eager.load_state_dict(model.state_dict())
        assert names["model"] is model
        torch.testing.assert_close(gradients(model, tokens), gradients(eager, tokens))
    else:
        assert names["model"] is not model
        torch.testing.assert_close(gradients(names["model"], tokens), gradients(model, tokens))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links(page):
    text = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(), flags=re.DOTALL)
    for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", text):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", one).lower().replace(" ", "-") for one in headings]
