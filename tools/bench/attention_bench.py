"""Times the back end's f32 attention on the CPU beside PyTorch's kernel, forward and backward together."""

import functools
import time
from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

ROUNDS = 9
# The batch, the queries' and the keys' heads, the length and the width.
CASES = [(8, 4, 4, 256, 64), (4, 8, 2, 512, 32), (1, 8, 2, 2048, 128)]


def attention(q: Tensor, k: Tensor, v: Tensor, kind: str) -> Tensor:
    """The window is a quarter of the length."""
    mask = None
    if kind == "window":
        behind = torch.arange(q.shape[2])[:, None] - torch.arange(q.shape[2])
        mask = (behind >= 0) & (behind < q.shape[2] // 4)
    return F.scaled_dot_product_attention(q, k, v, mask, is_causal=kind == "causal", enable_gqa=True)


def seconds_of(run: Callable[..., Tensor], operands: list[Tensor]) -> float:
    start = time.perf_counter()
    torch.autograd.grad(run(*operands), operands, operands[0])
    return time.perf_counter() - start


def main() -> None:
    print(f"Milliseconds, the best of {ROUNDS} turns\n")
    print(f"| batch, heads, length, width | mask | PyTorch | Cutline | gain |\n{'|---' * 5}|")
    for batch, heads, key_heads, length, width in CASES:
        operands = [
            torch.randn(batch, one, length, width).requires_grad_() for one in (heads, *[key_heads] * 2)
        ]
        for kind in ("none", "causal", "window"):
            torch.compiler.reset()
            eager = functools.partial(attention, kind=kind)
            ways: list[Callable[..., Tensor]] = [
                eager,
                torch.compile(eager, backend="cutline", dynamic=False),
            ]
            turns = [[seconds_of(run, operands) for run in ways] for _ in range(ROUNDS)]
            theirs, ours = (1e3 * min(times) for times in zip(*turns, strict=True))
            sizes = f"{batch}, {heads} on {key_heads}, {length}, {width}"
            print(f"| {sizes} | {kind} | {theirs:.1f} | {ours:.1f} | {theirs / ours:.2f} |", flush=True)


if __name__ == "__main__":
    main()
