"""Checks and times Cutline on a real card, beside eager PyTorch, checkpointing and Inductor.

`./dev bench gpu` in a checkout that can build packs build-gpu-kit. Copy the checkout with that folder, and
without build, to a machine with a card, PyTorch and transformers, and run the same command there. It needs
no LLVM and no network, and stops after eight minutes.
"""

import argparse
import contextlib
import ctypes
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from commands import ROOT

KIT = ROOT / "build-gpu-kit"
MOST_SECONDS = 465


class Part(NamedTuple):
    # A module of gpu_kit, and its arguments.
    command: str
    most_seconds: int

    @property
    def name(self) -> str:
        return self.command.split()[0]


# These run side by side. The timed ones then run in turn, the most telling first.
CHECKS = [Part("goldens", 60), Part("gradients", 75), Part("sanitizer", 75)]
JOB_MODES = {"cutline": 75, "eager": 30, "checkpoint": 30, "inductor": 100}
TIMINGS = [
    Part("device", 25),
    Part("loss", 40),
    *(
        Part(f"jobs {model} {mode}", seconds)
        for mode, seconds in JOB_MODES.items()
        for model in ("gpt2", "llama1b")
    ),
    # It goes on for as long as it may.
    Part("kernels", 90),
]


def has_driver() -> bool:
    try:
        return bool(ctypes.CDLL("libcuda.so.1").cuInit(0) == 0)
    except OSError:
        return False


class Runner:
    """A part that fails, crashes or hangs is recorded, and the rest goes on: time on a card is short."""

    def __init__(self, site: Path, results: Path, rehearsal: bool) -> None:
        self.results, self.rehearsal = results, rehearsal
        self.deadline = time.monotonic() + MOST_SECONDS
        self.environment = os.environ | {
            "PYTHONPATH": f"{site}:{Path(__file__).parent}",
            "CUTLINE_CACHE_DIR": str(site / "cache"),
            "GPU_KIT_RESULTS": str(results),
            "GPU_KIT_REHEARSAL": "1" * rehearsal,
        }

    def run(self, part: Part) -> str:
        start = time.monotonic()
        # The simulator is far slower than a card.
        seconds = 10 * part.most_seconds if self.rehearsal else min(part.most_seconds, self.deadline - start)
        outcome, errors = self._outcome(part, seconds) if seconds > 5 else ("no time left", "")
        line = {"part": part.command, "outcome": outcome, "seconds": round(time.monotonic() - start, 1)}
        with self.results.open("a") as file:
            print(json.dumps(line | ({"errors": errors[-4000:]} if outcome != "passed" else {})), file=file)
        print(f"{part.command}: {outcome}", errors[-1500:] if outcome == "failed" else "", flush=True)
        return outcome

    def _outcome(self, part: Part, seconds: float) -> tuple[str, str]:
        command = [sys.executable, "-m", "gpu_kit", *part.command.split()]
        if self.rehearsal:
            command = [str(KIT / "gpusim/run"), *["--dry"] * (part not in CHECKS), *command]
        with tempfile.TemporaryFile("w+", errors="replace") as errors:
            child = subprocess.Popen(command, env=self.environment, stderr=errors, start_new_session=True)
            try:
                outcome = "failed" if child.wait(seconds) else "passed"
            except subprocess.TimeoutExpired:
                outcome = "out of time"
            # Inductor's workers too.
            with contextlib.suppress(ProcessLookupError):
                os.killpg(child.pid, signal.SIGKILL)
            child.wait()
            errors.seek(0)
            return outcome, errors.read()


def main() -> int:
    names = list(dict.fromkeys(part.name for part in CHECKS + TIMINGS))
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rehearse", action="store_true", help="at small sizes, on the simulator")
    parser.add_argument("--parts", nargs="+", choices=names, default=names)
    parser.add_argument("--out", type=Path, default=KIT, help="the folder for results.jsonl and device.json")
    options = parser.parse_args()
    if not options.rehearse and not has_driver():
        print(f"There is no GPU here. Take {KIT.name} to one, as --help says, or try --rehearse.")
        return 0

    options.out.mkdir(parents=True, exist_ok=True)
    results = (options.out / "results.jsonl").absolute()
    if results.exists():
        results.rename(results.with_stem(f"results.{results.stat().st_mtime_ns}"))
    with tempfile.TemporaryDirectory() as site, ThreadPoolExecutor() as threads:
        runner = Runner(Path(site), results, options.rehearse)
        install = [
            "install",
            "--quiet",
            "--no-index",
            "--no-deps",
            "--find-links",
            KIT,
            "--target",
            site,
            "cutline",
        ]
        subprocess.run([sys.executable, "-m", "pip", *map(str, install)], check=True)
        checks, timings = (
            [part for part in parts if part.name in options.parts] for parts in (CHECKS, TIMINGS)
        )
        outcomes = [*threads.map(runner.run, checks), *map(runner.run, timings)]
    print(
        f"Results are in {results}." + " This was a rehearsal, so no time means anything." * options.rehearse
    )
    return int(
        any(
            outcome == "failed" if part.name == "kernels" else outcome != "passed"
            for part, outcome in zip(checks + timings, outcomes, strict=True)
        )
    )


if __name__ == "__main__":
    sys.exit(main())
