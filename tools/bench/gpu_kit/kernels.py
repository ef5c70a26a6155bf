"""Times a row step: its least traffic over its kernels' time, as a share of a copy's bandwidth.

usage: python -m gpu_kit kernels STEP
"""

import sys

import torch
import torch._dynamo
from memory_bound_steps import STEPS

from .results import IS_REHEARSAL, TIMES_PEERS, record
from .steps import FUNCTIONS, arguments_of, copy_bytes_per_second, kernels_of, seconds_of, step_of
from .turns import take_turn

# Each tensor is then several times the size of an H100's cache.
ELEMENTS = 2**27
CASES = [("bf16", 64), ("bf16", 768), ("bf16", 4096), ("bf16", 50257), ("bf16", 128256), ("f32", 768)]
DTYPES = {"f32": torch.float32, "bf16": torch.bfloat16}


def arguments_for(name: str, dtype: str, columns: int) -> list[torch.Tensor]:
    return arguments_of(name, ELEMENTS // columns, columns, DTYPES[dtype], "cuda")


def time_step(name: str) -> None:
    function, cases = FUNCTIONS[name], CASES[1:2] if IS_REHEARSAL else CASES
    torch._dynamo.config.recompile_limit = 2 * len(cases)
    backends = ["cutline", "inductor"] if TIMES_PEERS else ["cutline"]
    modes = {backend: torch.compile(function, backend=backend, dynamic=False) for backend in backends}

    for case in cases:
        for run in modes.values():
            step_of(run, arguments_for(name, *case))()
    torch.cuda.empty_cache()
    take_turn()
    copy = copy_bytes_per_second()
    for dtype, columns in cases:
        least = STEPS[name].least_bytes(ELEMENTS // columns, columns, dtype) / copy
        kernels, shares = {}, {}
        for mode, run in (modes | ({"eager": function} if TIMES_PEERS else {})).items():
            step = step_of(run, arguments_for(name, dtype, columns))
            whole = seconds_of(step)
            kernels[mode] = kernels_of(step)
            # Python takes about as long as these kernels, and is hidden in a larger step.
            shares[mode] = round(least / (sum(kernel[2] for kernel in kernels[mode]) / 1e6 or whole), 3)
        record(kernels, step=name, dtype=dtype, columns=columns, share_of_copy=shares)


if __name__ == "__main__":
    time_step(sys.argv[1])
