"""The golden cases from the command line, against the reference interpreter."""

import subprocess
import sys
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from commands import ROOT

from .results import record


def check(label: str, options: Sequence[str] = (), under: Sequence[str] = ()) -> bool:
    def failure_of(graph: Path) -> str:
        inputs = f"--inputs={graph.with_suffix('.inputs.safetensors')}"
        command = [
            *under,
            sys.executable,
            "-m",
            "cutline",
            "run",
            str(graph),
            "--target=cuda",
            "--check",
            inputs,
        ]
        done = subprocess.run([*command, *options], capture_output=True, text=True)
        return f"{graph.stem}: {done.stdout[-500:]}{done.stderr[-500:]}" if done.returncode else ""

    graphs = sorted((ROOT / "tests/data/golden").glob("*.json"))
    with ThreadPoolExecutor(4) as threads:
        failures = list(filter(None, threads.map(failure_of, graphs)))
    record(check=label, cases=len(graphs), failures=failures)
    return bool(graphs) and not failures


if __name__ == "__main__":
    # Kernels for sm_80 use no clusters.
    sys.exit(not all([check("goldens"), check("goldens for sm_80", ["--arch=sm_80"])]))
