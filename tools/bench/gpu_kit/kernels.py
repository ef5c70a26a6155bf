"""Times the row kernels: a step's least traffic over its time, as a share of a copy's bandwidth."""

import torch
from memory_bound_steps import STEPS

from .results import IS_REHEARSAL, record
from .steps import FUNCTIONS, arguments_of, copy_bytes_per_second, step_seconds

# Each tensor is then several times the size of an H100's cache.
ELEMENTS = 2**27
# It goes as far down as its time allows.
CASES = [("bf16", 768), ("bf16", 50257), ("bf16", 4096), ("f32", 768), ("bf16", 128256), ("bf16", 64)]
DTYPES = {"f32": torch.float32, "bf16": torch.bfloat16}

if __name__ == "__main__":
    copy = copy_bytes_per_second()
    for dtype, columns in CASES[:1] if IS_REHEARSAL else CASES:
        for name, function in FUNCTIONS.items():
            torch.compiler.reset()
            rows = ELEMENTS // columns
            arguments = arguments_of(name, rows, columns, DTYPES[dtype], "cuda")
            modes = {
                backend: torch.compile(function, backend=backend, dynamic=False)
                for backend in ("cutline", "inductor")
            }
            least = STEPS[name].least_bytes(rows, columns, dtype) / copy
            shares = {
                mode: round(least / step_seconds(run, arguments), 3)
                for mode, run in (modes | {"eager": function}).items()
            }
            record(step=name, dtype=dtype, columns=columns, share_of_copy=shares)
