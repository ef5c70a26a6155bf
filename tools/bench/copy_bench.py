"""Times memory-bound steps on the CPU, as a share of this machine's copy bandwidth, at two sizes.

A step's bandwidth is the least that it must move, over its time. It pays for the first touch of its results'
pages. The copy runs on every core, into memory that is already mapped.
"""

import json
import os
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from commands import cutline
from memory_bound_steps import STEPS

COLUMNS, FEWER_ROWS, MORE_ROWS = 1024, 16384, 163840
REPEATS = 3


def copy_bytes_per_second() -> float:
    parts = np.array_split(np.ones((MORE_ROWS, COLUMNS), np.float32), len(os.sched_getaffinity(0)))
    targets, seconds = [part.copy() for part in parts], []
    with ThreadPoolExecutor(len(parts)) as threads:
        for _ in range(REPEATS):
            start = time.perf_counter()
            list(threads.map(np.copyto, targets, parts))
            seconds.append(time.perf_counter() - start)
    return 2 * sum(part.nbytes for part in parts) / (sum(seconds) / REPEATS)


def step_seconds(name: str, rows: int) -> float:
    with tempfile.TemporaryDirectory() as folder:
        graph = Path(folder, "graph.json")
        graph.write_text(json.dumps(STEPS[name].graph(rows, COLUMNS, "f32")))
        return float(cutline("run", graph, f"--repeat={REPEATS}")["warm_step_seconds"])


def main() -> int:
    copy = copy_bytes_per_second()
    print(f"A copy moves {copy / 1e9:.1f} GB/s, reads and writes together.\n")
    print("| step | share of the copy's bandwidth | time at ten times the rows |\n|---|---|---|")
    for name, step in STEPS.items():
        # The sizes take turns, so that a slow minute slows them alike.
        turns = [[step_seconds(name, rows) for rows in (FEWER_ROWS, MORE_ROWS)] for _ in range(REPEATS)]
        fewer, more = np.median(turns, axis=0)
        share = step.least_bytes(MORE_ROWS, COLUMNS, "f32") / more / copy
        print(f"| {name} | {share:.0%} | {more / fewer:.1f} times |", flush=True)
    return 0


if __name__ == "__main__":
    sys.exit(main())
