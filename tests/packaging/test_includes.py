"""The build refuses an include that points the wrong way."""

import subprocess
from pathlib import Path

import pytest

CHECK = Path(__file__).resolve().parents[2] / "cmake/CheckIncludes.cmake"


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
