"""The back end's results on the card, against float64 on the CPU. Each may have three times eager's error."""

import contextlib
import copy
import functools
import sys
import traceback
from collections.abc import Callable, Iterator
from typing import Any

import torch
import torch.nn.functional as F
import transformers
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from .results import IS_REHEARSAL, record
from .steps import FUNCTIONS, arguments_of, linear_loss

Case = tuple[str, Callable[..., Tensor], list[Tensor], dict[str, Any]]


class TinyLlama(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        sizes = {
            "hidden_size": 64,
            "intermediate_size": 96,
            "num_attention_heads": 4,
            "num_key_value_heads": 2,
        }
        config = transformers.AutoConfig.for_model(
            "llama", num_hidden_layers=2, vocab_size=203, use_cache=False, **sizes
        )
        # The simulator has none of PyTorch's attention kernels.
        attention = "eager" if IS_REHEARSAL else "sdpa"
        models: Any = transformers.AutoModelForCausalLM
        self.model = models.from_config(config, attn_implementation=attention)

    def forward(self, tokens: Tensor) -> Tensor:
        logits = self.model(tokens, attention_mask=torch.ones_like(tokens)).logits
        return F.cross_entropy(logits.flatten(0, 1), tokens.flatten())


def attention(q: Tensor, k: Tensor, v: Tensor, shown: Tensor, window: int, hides: str) -> Tensor:
    places = torch.arange(q.shape[2], device=q.device)
    mask = (places <= places[:, None]) & (places > places[:, None] - window)
    if "padding" in hides:
        mask = mask & shown[:, None, None]
    if "documents" in hides:
        numbers = (shown & (places % 37 == 0)).cumsum(1)[:, None, None]
        mask = mask & (numbers == numbers.mT)
    k, v = (one.repeat_interleave(q.shape[1] // one.shape[1], 1) for one in (k, v))
    # Under eager's cuDNN a row that is wholly masked does not give zeros.
    eagers = [SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]
    with contextlib.nullcontext() if torch.compiler.is_compiling() else sdpa_kernel(eagers):
        return F.scaled_dot_product_attention(q, k, v, mask)


def attention_cases(dtype: torch.dtype) -> Iterator[Case]:
    for length, window, hides in [
        *((203, window, hides) for window in (256, 50) for hides in ("nothing", "padding", "documents")),
        (256, 256, "nothing"),
        (256, 256, "padding"),
        (192, 256, "padding"),
        (203, 256, "padding and documents"),
        (2601, 50, "padding and documents"),
    ]:
        operands = [torch.randn(3, heads, length, 64, dtype=dtype) for heads in (4, 2, 2)]
        shown = torch.ones(3, length, dtype=torch.bool)
        shown[1, :150] = shown[2, 70:] = False
        function = functools.partial(attention, window=window, hides=hides)
        yield f"attention {dtype} {length=} {window=} {hides=}", function, [*operands, shown], {}
    for hides in ("nothing", "padding"):
        operands = [torch.randn(3, heads, 2048, 64, dtype=dtype) for heads in (8, 4, 4)]
        shown = torch.arange(2048) < torch.tensor([[2048], [1500], [700]])
        function = functools.partial(attention, window=2048, hides=hides)
        yield (
            f"attention by groups of heads {dtype} {hides=}",
            function,
            [*operands, shown],
            {"memory": "min"},
        )


def convolutions() -> nn.Module:
    return nn.Sequential(
        *(nn.Conv2d(3, 32, 3, bias=False), nn.BatchNorm2d(32), nn.GELU(), nn.AvgPool2d(2)),
        *(nn.Conv2d(32, 32, 3, groups=32), nn.GroupNorm(4, 32), nn.ConvTranspose2d(32, 8, 2, 2)),
    )


def scatter_and_scan(messages: Tensor, targets: Tensor) -> Tensor:
    return messages.new_zeros(5000, 16).index_add(0, targets, messages.cumsum(0))[targets]


def cases() -> Iterator[Case]:
    rows, lengths = (4, [1003]) if IS_REHEARSAL else (256, [768, 50257])
    for dtype in (torch.float32, torch.bfloat16):
        for options in ({}, {"peak_memory": "min"}):
            x, w = (torch.randn(count, 32, dtype=dtype, requires_grad=True) for count in (16 * rows, 1003))
            yield (
                f"linear_loss {dtype} {options}",
                linear_loss,
                [x, w, torch.randint(1003, (16 * rows,))],
                options,
            )
        for name in sorted(FUNCTIONS.keys() - {"bias_gelu_dropout"}):
            for length in lengths:
                yield (
                    f"{name} {dtype} {length}",
                    FUNCTIONS[name],
                    arguments_of(name, rows, length, dtype, "cpu"),
                    {},
                )
        yield f"llama {dtype}", TinyLlama().to(dtype), [torch.randint(203, (2, 4 * rows))], {}
        tokens = torch.randint(203, (2, 4 * rows))
        yield f"llama that offloads {dtype}", TinyLlama().to(dtype), [tokens], {"memory": "min"}
        if not IS_REHEARSAL:
            yield from attention_cases(dtype)
            yield (
                f"convolutions {dtype}",
                convolutions().to(dtype),
                [torch.randn(8, 3, 30, 34, dtype=dtype)],
                {},
            )
    edges = 100 * rows
    yield "scatter and scan", scatter_and_scan, [torch.randn(edges, 16), torch.randint(5000, (edges,))], {}


def results_of(case: Case, device: str, *, exact: bool = False, compiles: bool = False) -> list[Tensor]:
    _, function, arguments, options = case
    function, arguments = copy.deepcopy(function), [one.detach().to(device) for one in arguments]
    leaves: list[torch.Tensor] = []
    if isinstance(function, nn.Module):
        leaves += (function.double() if exact else function).to(device).parameters()
    arguments = [
        (one.double() if exact else one).requires_grad_() if one.is_floating_point() else one
        for one in arguments
    ]
    leaves += [one for one in arguments if one.requires_grad]
    run = torch.compile(function, backend="cutline", options=options, dynamic=False) if compiles else function
    output = run(*arguments)
    tangent = (
        torch.randn(output.shape, generator=torch.Generator().manual_seed(1)).bfloat16().to(output.dtype)
    )
    return [one.detach().cpu() for one in (output, *torch.autograd.grad(output, leaves, tangent.to(device)))]


def error_over_eagers(case: Case) -> float:
    """The worst over the results. Eager's error counts as one rounding at least."""
    torch.compiler.reset()
    exact, ours = results_of(case, "cpu", exact=True), results_of(case, "cuda", compiles=True)
    eagers = results_of(case, "cpu" if IS_REHEARSAL else "cuda")
    ratios = [
        (got - want).abs().max()
        / (usual - want).abs().max().clamp_min(torch.finfo(got.dtype).eps * want.abs().max())
        for got, usual, want in zip(ours, eagers, exact, strict=True)
    ]
    return float(torch.stack(ratios).max())


def replays_draw_anew() -> bool:
    step = torch.compile(lambda x: F.dropout(x, 0.5), backend="cutline", mode="reduce-overhead")
    x, tangent, masks = (
        torch.ones(512, device="cuda", requires_grad=True),
        torch.ones(512, device="cuda"),
        set(),
    )
    for _ in range(5):
        output = step(x)
        mask = output.tolist()
        if torch.autograd.grad(output, x, tangent)[0].tolist() == mask:
            masks.add(tuple(mask))
    return len(masks) == 5


def main() -> bool:
    torch.manual_seed(0)
    passed = []
    for case in cases():
        try:
            ratio = error_over_eagers(case)
            record(check=case[0], error_over_eagers=round(ratio, 2))
            passed.append(ratio <= 3)
        except Exception:
            record(check=case[0], error=traceback.format_exc()[-1500:])
            passed.append(False)
    passed.append(replays_draw_anew())
    record(check="replays draw new masks", passed=passed[-1])
    return all(passed)


if __name__ == "__main__":
    sys.exit(not main())
