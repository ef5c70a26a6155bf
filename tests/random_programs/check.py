"""Seeded random PyTorch programs under the back end, with no budget and with two, against eager float64.

usage, in tests: python -m random_programs FIRST_SEED COUNT [--workers N]

Seeds run in children, so a crash or a hang is a failure too. Preload build/libguard_pages.so to check memory.
CUTLINE_TEST_DEVICE=cuda runs them on a card.
"""

import argparse
import collections
import faulthandler
import gc
import multiprocessing
import warnings
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from concurrent.futures.process import BrokenProcessPool

from .generate import generate
from .judge import MODES, Judge, is_pytorchs_fault, shrink

MOST_SECONDS = 300


def check(seed, shrinks):
    warnings.simplefilter("ignore")
    faulthandler.dump_traceback_later(MOST_SECONDS, exit=True)
    # What earlier programs imported stays, and walking it again is a good share of the time.
    gc.collect()
    gc.freeze()
    program = generate(seed)
    judge = Judge(program)
    for options in MODES:
        if not (fault := judge.fault(options)):
            continue
        if is_pytorchs_fault(program):
            print(f"seed {seed} fails under aot_eager too: {fault}", flush=True)
            return "fail under aot_eager too"
        print(f"seed {seed}, options {options}: {fault}", flush=True)
        if shrinks:
            program = shrink(
                program, lambda one, options=options: Judge(one).fault(options) and not is_pytorchs_fault(one)
            )
        print(program.source(), end="\n\n", flush=True)
        return "fail"
    return "hold"


def check_in_children(seeds, shrinks):
    def new_child():
        return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))

    tally, child = collections.Counter(), new_child()
    for seed in seeds:
        try:
            tally[child.submit(check, seed, shrinks).result()] += 1
        except BrokenProcessPool:
            print(f"seed {seed} crashes or hangs", flush=True)
            tally["fail"] += 1
            child = new_child()
    child.shutdown()
    return tally


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("first", type=int)
    parser.add_argument("count", type=int)
    parser.add_argument("--workers", type=int, default=1)
    parser.add_argument("--whole", action="store_true", help="show a failing program without shrinking it")
    given = parser.parse_args()
    seeds = range(given.first, given.first + given.count)
    with ThreadPoolExecutor(given.workers) as threads:
        shares = [seeds[worker :: given.workers] for worker in range(given.workers)]
        tally = sum(
            threads.map(check_in_children, shares, [not given.whole] * len(shares)), collections.Counter()
        )
    print(", ".join(f"{number} {what}" for what, number in tally.items()))
    return int(tally["fail"] > 0)
