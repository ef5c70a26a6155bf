"""The build refuses an include that points the wrong way, and the headers go together."""

import json
import shlex
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
CHECK = ROOT / "cmake/CheckIncludes.cmake"


@pytest.mark.parametrize(
    ("file", "header", "is_allowed"),
    [
        ("passes/rewrite/chunk/chunk.cpp", '"passes/cost/cost_model.h"', True),
        ("passes/rewrite/chunk/chunk.cpp", '"passes/cut/partitioner.h"', False),
        ("passes/rewrite/chunk/chunk.h", "<passes/legalize/legalize.h>", False),
        ("passes/rewrite/form.h", '"passes/rewrite/../cut/choice.h"', False),
        ("passes/analysis/layout.h", '"passes/plan.h"', False),
        ("runtime/program.h", '"compiler/ir/graph.h"', False),
    ],
)
def test_include(tmp_path, file, header, is_allowed):
    (tmp_path / file).parent.mkdir(parents=True)
    (tmp_path / file).write_text(f"#include {header}\n")
    done = subprocess.run(["cmake", f"-DROOT={tmp_path}", "-P", CHECK], capture_output=True, text=True)
    assert (done.returncode == 0) == is_allowed
    assert (file in done.stderr) != is_allowed


def test_no_two_headers_define_one_name():
    """The linker would silently take one class's functions for the other's."""
    entries = json.loads((ROOT / "build/compile_commands.json").read_text())
    words = shlex.split(next(one["command"] for one in entries if one["file"].endswith("cuda/gpu.cpp")))
    headers = [
        header for folder in ("runtime", "compiler", "passes") for header in (ROOT / folder).rglob("*.h")
    ]
    # The code generator needs LLVM, and the CPU's kernels are written for one instruction set at a time.
    text = "".join(
        f'#include "{one}"\n'
        for one in sorted(headers)
        if not {"codegen", "cpu"} & set(one.relative_to(ROOT).parts)
    )
    command = [*words[: words.index("-o")], "-fsyntax-only", "-xc++", "-"]
    done = subprocess.run(command, input=text, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
