"""The test suite's random programs, on the card."""

import os
import subprocess
import sys

from commands import ROOT

from .results import IS_REHEARSAL, record

COUNT, WORKERS = 48, 4

if __name__ == "__main__":
    if IS_REHEARSAL:
        record(check="random programs", skipped="eager's kernels need a card")
        sys.exit()
    command = ["-m", "random_programs", "0", str(COUNT), f"--workers={WORKERS}", "--whole"]
    done = subprocess.run(
        [sys.executable, *command],
        cwd=ROOT / "tests",
        env=os.environ | {"CUTLINE_TEST_DEVICE": "cuda"},
        stdout=subprocess.PIPE,
        text=True,
    )
    record(check="random programs", output=done.stdout)
    sys.exit(done.returncode)
