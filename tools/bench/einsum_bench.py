"""Times training steps of contractions on the CPU: Cutline's einsum against three spellings in eager PyTorch.

`--crossovers` times families of one shape at growing sizes instead.
"""

import argparse
import ctypes
import math
import statistics
import time
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

Spelling = Callable[..., Tensor]

MOST_BEHIND = 1.1
# Multiply-and-sum stores every product, so beyond this it cannot be the best.
MOST_PRODUCTS = 2**27
ROUNDS, BURST_SECONDS = 15, 0.03


class Case(NamedTuple):
    name: str
    equation: str
    sizes: str
    by_matmul: Spelling

    def size_of(self) -> dict[str, int]:
        return {part[0]: int(part[2:]) for part in self.sizes.split()}

    def scaled(self, factor: int) -> "Case":
        first, *others = self.sizes.split()
        return self._replace(sizes=" ".join([f"{first[:2]}{factor * int(first[2:])}", *others]))

    def terms(self) -> list[str]:
        return self.equation.split("->")[0].split(",")


def matmul(a: Tensor, b: Tensor) -> Tensor:
    return a @ b


def against_rows(a: Tensor, b: Tensor) -> Tensor:
    return a @ b.mT


def dots(a: Tensor, b: Tensor) -> Tensor:
    return (a.unsqueeze(-2) @ b.unsqueeze(-1))[..., 0, 0]


def outers(a: Tensor, b: Tensor) -> Tensor:
    return a.unsqueeze(-1) @ b.unsqueeze(-2)


def matvecs(a: Tensor, b: Tensor) -> Tensor:
    return (a @ b.unsqueeze(-1)).squeeze(-1)


def bilinear(x: Tensor, w: Tensor, y: Tensor) -> Tensor:
    return matvecs((x @ w.transpose(0, 1).flatten(1)).view(len(x), len(w), -1), y)


def tensor_train(x: Tensor, p: Tensor, q: Tensor) -> Tensor:
    half = torch.unflatten(x.mT @ p.flatten(1), 2, p.shape[1:])
    return half.transpose(1, 2).flatten(2) @ q.flatten(0, 1)


def ring(a: Tensor, b: Tensor, c: Tensor, d: Tensor) -> Tensor:
    return ((a @ b) * (c @ d).T).sum()


CASES = [
    Case("attention scores", "bhqd,bhkd->bhqk", "b=8 h=8 q=128 k=128 d=64", against_rows),
    Case("attention values", "bhqk,bhkd->bhqd", "b=8 h=8 q=128 k=128 d=64", matmul),
    Case("shared keys", "bhqd,bkd->bhqk", "b=8 h=8 q=128 k=128 d=64", lambda q, k: q @ k[:, None].mT),
    Case("one query", "bhd,bhkd->bhk", "b=32 h=8 k=256 d=64", lambda q, k: matvecs(k, q)),
    Case(
        "linear attention", "bqd,bkd,bke->bqe", "b=32 q=512 k=512 d=32 e=32", lambda q, k, v: q @ (k.mT @ v)
    ),
    Case("bilinear layer", "bi,oij,bj->bo", "b=512 o=32 i=64 j=64", bilinear),
    Case("bilinear score", "bi,ij,bj->b", "b=4096 i=128 j=128", lambda x, w, y: dots(x @ w, y)),
    Case("long row dots", "bk,bk->b", "b=4096 k=512", dots),
    Case("short row dots", "bk,bk->b", "b=262144 k=4", dots),
    Case("all-pairs dots", "pk,qk->pq", "p=2048 q=2048 k=8", against_rows),
    Case("outer product", "i,j->ij", "i=1536 j=1536", outers),
    Case("many outer products", "bi,bj->bij", "b=8192 i=16 j=16", outers),
    Case("matrix by vector", "ij,j->i", "i=3072 j=3072", matvecs),
    Case("many matrices by vectors", "bij,bj->bi", "b=2048 i=32 j=32", matvecs),
    Case("rotate points", "bij,bj->bi", "b=65536 i=3 j=3", matvecs),
    Case("many 2 x 2", "bik,bkj->bij", "b=65536 i=2 k=2 j=2", matmul),
    Case("many 4 x 4", "bik,bkj->bij", "b=16384 i=4 k=4 j=4", matmul),
    Case("many 16 x 16", "bik,bkj->bij", "b=8192 i=16 k=16 j=16", matmul),
    Case("few large", "bik,bkj->bij", "b=2 i=384 k=384 j=384", matmul),
    Case("one shared matrix", "bik,kj->bij", "b=256 i=16 k=128 j=128", matmul),
    Case("low-rank chain", "bi,ir,rj->bj", "b=1024 i=512 r=16 j=512", lambda x, u, v: x @ u @ v),
    Case("tensor train", "bij,ipr,jrq->bpq", "b=256 i=16 j=16 p=16 q=16 r=8", tensor_train),
    Case("ring of four", "ab,bc,cd,da->", "a=256 b=256 c=256 d=256", ring),
]

CROSSOVERS = [
    Case("almost no work", "ik,kj->ij", "i=8 k=8 j=8", matmul),
    *(
        Case(f"{n} x {n} matrices", "bik,bkj->bij", f"b={2**20 // n**2} i={n} k={n} j={n}", matmul)
        for n in (2, 4, 8, 16, 64)
    ),
    *(Case(f"dots of {n}", "bk,bk->b", f"b={2**22 // n} k={n}", dots) for n in (4, 16, 1024)),
    *(Case(f"all-pairs dots of {n}", "pk,qk->pq", f"p=2048 q=2048 k={n}", against_rows) for n in (1, 4, 16)),
]


def multiply_and_sum(case: Case) -> Spelling:
    sizes, result = case.size_of(), case.equation.split("->")[1]
    letters = [*result, *(letter for letter in sizes if letter not in result)]

    def spread(term: str, operand: Tensor) -> Tensor:
        ordered = operand.permute([term.index(letter) for letter in letters if letter in term])
        return ordered[tuple(slice(None) if letter in term else None for letter in letters)]

    def run(*operands: Tensor) -> Tensor:
        product, *factors = map(spread, case.terms(), operands)
        for factor in factors:
            product = product * factor
        return product.sum([*range(len(result), len(letters))]) if len(letters) > len(result) else product

    return run


def spellings_of(case: Case) -> dict[str, Spelling]:
    def einsum(*operands: Tensor) -> Tensor:
        return torch.einsum(case.equation, *operands)

    torch.compiler.reset()
    compiled = torch.compile(einsum, backend="cutline", dynamic=False)
    spellings: dict[str, Spelling] = {"cutline": compiled, "einsum": einsum, "matmul": case.by_matmul}
    if math.prod(case.size_of().values()) <= MOST_PRODUCTS:
        spellings["mul+sum"] = multiply_and_sum(case)
    return spellings


def measure(case: Case, clock: Callable[[], float]) -> dict[str, float]:
    """The median seconds of a step. The spellings take turns, so that a noisy neighbour slows them alike."""
    sizes, spellings = case.size_of(), spellings_of(case)
    operands = [torch.randn([sizes[letter] for letter in term], requires_grad=True) for term in case.terms()]
    tangent = torch.randn(spellings["einsum"](*operands).shape)

    def step(spelling: Spelling) -> list[Tensor]:
        result = spelling(*operands)
        return [result.detach(), *torch.autograd.grad(result, operands, tangent)]

    expected = step(spellings["einsum"])
    for spelling in spellings.values():
        for got, wanted in zip(step(spelling), expected, strict=True):
            torch.testing.assert_close(got, wanted, rtol=0, atol=1e-3 * wanted.abs().max().item())

    times: dict[str, list[float]] = {name: [] for name in spellings}
    for _ in range(ROUNDS):
        for name, spelling in spellings.items():
            end = clock() + BURST_SECONDS
            while (start := clock()) < end:
                step(spelling)
                times[name].append(clock() - start)
    return {name: statistics.median(seconds) for name, seconds in times.items()}


def keep_freed_memory() -> None:
    """Otherwise glibc returns some spellings' results to the system, and page faults decide the race."""
    trim_threshold, mmap_max = -1, -4
    mallopt = ctypes.CDLL(None).mallopt
    mallopt(trim_threshold, 2**30)
    mallopt(mmap_max, 0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="only the cases whose names contain one of these")
    parser.add_argument("--crossovers", action="store_true")
    parser.add_argument("--cpu-time", action="store_true", help="one thread's CPU time, for a busy machine")
    parser.add_argument("--scale", type=int, default=1, help="multiplies the first size")
    options = parser.parse_args()
    if options.cpu_time:
        torch.set_num_threads(1)
    keep_freed_memory()
    torch.manual_seed(0)
    ordered = "with" if torch.backends.opt_einsum.is_available() else "WITHOUT"
    print(f"Forward and backward in ms; f32, {torch.get_num_threads()} threads, {ordered} opt_einsum\n")

    columns = ["einsum", "matmul", "mul+sum", "cutline"]
    print(f"| case | equation | sizes | {' | '.join(columns)} | cutline / best |\n{'|---' * 8}|")
    behind = []
    for case in (each.scaled(options.scale) for each in (CROSSOVERS if options.crossovers else CASES)):
        if options.names and not any(name in case.name for name in options.names):
            continue
        seconds = measure(case, time.process_time if options.cpu_time else time.perf_counter)
        ratio = seconds["cutline"] / min(value for name, value in seconds.items() if name != "cutline")
        cells = [f"{1e3 * seconds[name]:.2f}" if name in seconds else "" for name in columns]
        print(
            f"| {case.name} | `{case.equation}` | {case.sizes} | {' | '.join(cells)} | {ratio:.2f} |",
            flush=True,
        )
        if ratio > MOST_BEHIND:
            behind.append(case.name)
    print(f"\nMore than {MOST_BEHIND - 1:.0%} behind the best: {', '.join(behind) or 'none'}")


if __name__ == "__main__":
    main()
