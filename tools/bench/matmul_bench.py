"""Times the back end's f32 matmul on one thread, beside each library that is installed.

Debian has them in libdnnl-dev, libblis-serial-dev and libxsmm-dev.
Cutline's times include its call from Python.
"""

import ctypes
import ctypes.util
import functools
import os
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

# The libraries read it as they load.
os.environ["OMP_NUM_THREADS"] = "1"

import torch
from torch import Tensor

Multiply = Callable[[Tensor, Tensor], Tensor]

ROUNDS = 15
# Rows, depth and columns of a transformer's layers and head, and which operand is stored transposed.
CASES = [
    (2048, 256, 768, "right"),
    (2048, 768, 256, "neither"),
    (768, 2048, 256, "left"),
    (512, 256, 8192, "right"),
    (1024, 1024, 1024, "neither"),
]


def described(matrix: Tensor) -> tuple[bytes, ctypes.c_void_p, int]:
    return b"N" if matrix.is_contiguous() else b"T", ctypes.c_void_p(matrix.data_ptr()), max(matrix.stride())


def by_fortran(gemm: Callable[..., object], a: Tensor, b: Tensor) -> Tensor:
    """By columns, so it makes the transposed product."""
    result = a.new_empty(len(a), b.shape[1])
    (turn_a, at_a, pitch_a), (turn_b, at_b, pitch_b), (_, at, pitch) = map(described, (a, b, result))
    whole = [ctypes.byref(ctypes.c_int(one)) for one in (b.shape[1], *a.shape, pitch_b, pitch_a, pitch)]
    one, zero = (ctypes.byref(ctypes.c_float(number)) for number in (1, 0))
    gemm(turn_b, turn_a, *whole[:3], one, at_b, whole[3], at_a, whole[4], zero, at, whole[5])
    return result


def by_onednn(gemm: Callable[..., object], a: Tensor, b: Tensor) -> Tensor:
    result = a.new_empty(len(a), b.shape[1])
    (turn_a, at_a, pitch_a), (turn_b, at_b, pitch_b), (_, at, pitch) = map(described, (a, b, result))
    whole = [*map(ctypes.c_int64, (*result.shape, len(b), pitch_a, pitch_b, pitch))]
    one, zero = map(ctypes.c_float, (1, 0))
    gemm(
        *map(ctypes.c_char, (turn_a, turn_b)),
        *whole[:3],
        one,
        at_a,
        whole[3],
        at_b,
        whole[4],
        zero,
        at,
        whole[5],
    )
    return result


def libxsmm() -> ctypes.CDLL | None:
    """It comes as archives. Its tiled matmul is in the one that needs OpenMP."""
    with tempfile.TemporaryDirectory() as folder:
        path = str(Path(folder, "xsmm.so"))
        libraries = ["-Wl,-u,libxsmm_xgemm_omp", "-lxsmmext", "-lxsmm", "-lxsmmnoblas", "-fopenmp", "-lm"]
        linked = subprocess.run(["cc", "-shared", "-o", path, *libraries], capture_output=True)
        return None if linked.returncode else ctypes.CDLL(path)


def libraries() -> Iterator[tuple[str, Multiply]]:
    yield "Cutline", torch.compile(torch.mm, backend="cutline", dynamic=False)
    yield "PyTorch", torch.mm
    if path := ctypes.util.find_library("dnnl"):
        yield "oneDNN", functools.partial(by_onednn, ctypes.CDLL(path, os.RTLD_DEEPBIND).dnnl_sgemm)
    if path := ctypes.util.find_library("blis"):
        yield "BLIS", functools.partial(by_fortran, ctypes.CDLL(path, os.RTLD_DEEPBIND).sgemm_)
    if library := libxsmm():
        f32 = 1
        yield "libxsmm", functools.partial(by_fortran, functools.partial(library.libxsmm_xgemm_omp, f32, f32))


def seconds_of(multiply: Multiply, a: Tensor, b: Tensor) -> float:
    start = time.perf_counter()
    multiply(a, b)
    return time.perf_counter() - start


def main() -> None:
    # Freed results are then reused, so that no one pays for fresh pages.
    trim_threshold, mmap_max = -1, -4
    ctypes.CDLL(None).mallopt(trim_threshold, 1 << 30)
    ctypes.CDLL(None).mallopt(mmap_max, 0)
    ways = dict(libraries())
    print(f"GFLOP/s, the best of {ROUNDS} turns\n")
    print(f"| sizes | transposed | {' | '.join(ways)} |\n{'|---' * (len(ways) + 2)}|")
    for rows, depth, columns, transposed in CASES:
        a = torch.randn(depth, rows).T if transposed == "left" else torch.randn(rows, depth)
        b = torch.randn(columns, depth).T if transposed == "right" else torch.randn(depth, columns)
        for multiply in ways.values():
            torch.testing.assert_close(multiply(a, b), a @ b, atol=1e-2, rtol=0)
        turns = [[seconds_of(multiply, a, b) for multiply in ways.values()] for _ in range(ROUNDS)]
        rates = [f"{2e-9 * rows * depth * columns / min(times):.0f}" for times in zip(*turns, strict=True)]
        print(f"| {rows} x {depth} x {columns} | {transposed} | {' | '.join(rates)} |", flush=True)


if __name__ == "__main__":
    main()
