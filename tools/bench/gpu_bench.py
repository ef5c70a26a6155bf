"""Checks and times Cutline on a real card, beside eager PyTorch, checkpointing and Inductor.

`./dev bench gpu` in a checkout that can build packs build-gpu-kit. Copy the checkout with that folder, and
without build, to a machine with a card, PyTorch and transformers, and run the same command there. It needs
no LLVM and no network, and stops after eight minutes.
"""

import argparse
import contextlib
import ctypes
import fcntl
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from commands import ROOT
from memory_bound_steps import STEPS

KIT = ROOT / "build-gpu-kit"
MOST_SECONDS = 465
# For a check, or for all that a timed part does before its turn.
MOST_SECONDS_TO_PREPARE = 200
# A part takes about 2.5 GiB of the host's memory.
PARTS_FOR_EACH_CORE = 2

# Each is a module of gpu_kit, and its arguments.
CHECKS = ["goldens", "gradients", "sanitizer", "programs"]
PEERS = ["inductor", "eager", "checkpoint"]
TIMINGS = [
    *(f"jobs {model} {mode}" for mode in ("cutline", *PEERS) for model in ("llama1b", "gpt2")),
    *(f"jobs offloading {mode}" for mode in ("cutline", "recomputing", "checkpoint")),
    *(f"kernels {step}" for step in STEPS),
    "loss",
    "device",
]


def has_driver() -> bool:
    try:
        return bool(ctypes.CDLL("libcuda.so.1").cuInit(0) == 0)
    except OSError:
        return False


class Runner:
    """A part that fails, crashes or hangs is recorded, and the rest goes on: time on a card is short."""

    def __init__(self, site: Path, results: Path, rehearsal: bool) -> None:
        self.results, self.rehearsal, self.lock = results, rehearsal, site / "turns"
        self.deadline = time.monotonic() + MOST_SECONDS
        self.environment = os.environ | {
            "PYTHONPATH": f"{site}:{Path(__file__).parent}",
            "CUTLINE_CACHE_DIR": str(site / "cache"),
            "GPU_KIT_RESULTS": str(results),
            "GPU_KIT_REHEARSAL": "1" * rehearsal,
            # The simulator is far slower than a card.
            "GPU_KIT_SECONDS": str(MOST_SECONDS_TO_PREPARE * (10 if rehearsal else 1)),
            "TORCHINDUCTOR_COMPILE_THREADS": "4",
            "OMP_NUM_THREADS": "2",
        }

    def run(self, part: str) -> str:
        start = time.monotonic()
        outcome, errors = self._outcome(part)
        line = {"part": part, "outcome": outcome, "seconds": round(time.monotonic() - start, 1)}
        with self.results.open("a") as file:
            print(json.dumps(line | ({"errors": errors[-4000:]} if outcome != "passed" else {})), file=file)
        print(f"{part}: {outcome}", errors[-1500:] if outcome == "failed" else "", flush=True)
        return outcome

    def _outcome(self, part: str) -> tuple[str, str]:
        command = [sys.executable, "-m", "gpu_kit", *part.split()]
        if self.rehearsal:
            command = [str(KIT / "gpusim/run"), *["--dry"] * (part not in CHECKS), *command]
        with tempfile.TemporaryFile("w+", errors="replace") as errors, self.lock.open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_SH)
            child = subprocess.Popen(
                command,
                env=self.environment | {"GPU_KIT_LOCK": str(lock.fileno())},
                pass_fds=[lock.fileno()],
                stderr=errors,
                start_new_session=True,
            )
            with contextlib.suppress(subprocess.TimeoutExpired):
                child.wait(None if self.rehearsal else self.deadline - time.monotonic())
            outcomes = {0: "passed", None: "out of time", -signal.SIGALRM: "out of time"}
            outcome = outcomes.get(child.returncode, "failed")
            # Inductor's workers too.
            with contextlib.suppress(ProcessLookupError):
                os.killpg(child.pid, signal.SIGKILL)
            child.wait()
            errors.seek(0)
            return outcome, errors.read()


def main() -> int:
    names = list(dict.fromkeys(part.split()[0] for part in CHECKS + TIMINGS))
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rehearse", action="store_true", help="at small sizes, on the simulator")
    parser.add_argument("--parts", nargs="+", choices=names, default=names)
    parser.add_argument("--without-peers", action="store_true", help="time nothing but Cutline")
    parser.add_argument("--out", type=Path, default=KIT, help="the folder for results.jsonl and device.json")
    options = parser.parse_args()
    if not options.rehearse and not has_driver():
        print(f"There is no GPU here. Take {KIT.name} to one, as --help says, or try --rehearse.")
        return 0

    options.out.mkdir(parents=True, exist_ok=True)
    results = (options.out / "results.jsonl").absolute()
    if results.exists():
        results.rename(results.with_stem(f"results.{results.stat().st_mtime_ns}"))
    peers = PEERS if options.without_peers else []
    parts = [
        part
        for part in CHECKS + TIMINGS
        if part.split()[0] in options.parts and part.split()[-1] not in peers
    ]
    os.environ["GPU_KIT_PEERS"] = "1" * (not options.without_peers)
    at_once = len(os.sched_getaffinity(0)) * (1 if options.rehearse else PARTS_FOR_EACH_CORE)
    with tempfile.TemporaryDirectory() as site, ThreadPoolExecutor(at_once) as threads:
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
        outcomes = [*threads.map(runner.run, parts)]
    print(
        f"Results are in {results}." + " This was a rehearsal, so no time means anything." * options.rehearse
    )
    return int(any(outcome != "passed" for outcome in outcomes))


if __name__ == "__main__":
    sys.exit(main())
