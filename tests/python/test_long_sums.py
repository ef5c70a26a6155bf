"""Reductions, scans and contractions, at lengths up to a million, have at most three times eager's error."""

import pytest
import torch
import torch.nn.functional as F
from backend_kit import compiled, fresh_compiler  # noqa: F401

LENGTHS = [*(pytest.param(length, marks=pytest.mark.slow) for length in (2000, 2304, 65537)), 1 << 20]
# Each takes a matrix and the long one of its dimensions.
ALONG = {
    "sum": torch.sum,
    "mean": torch.mean,
    "nansum": torch.nansum,
    "var": torch.var,
    "std": torch.std,
    "norm": lambda x, dim: x.norm(dim=dim),
    "norm 3": lambda x, dim: x.norm(3, dim),
    "prod": lambda x, dim: (1 + (x - 0.5) / 1024).prod(dim),
    "logsumexp": torch.logsumexp,
    "softmax": torch.softmax,
    "log_softmax": torch.log_softmax,
    "cumsum": torch.cumsum,
    "cumprod": lambda x, dim: (1 + (x - 0.5) / 1024).cumprod(dim),
    "dot": lambda x, dim: (x * x.flip(dim)).sum(dim),
    "layer_norm": lambda x, dim: F.layer_norm(x.movedim(dim, 1), (x.shape[dim],)),
    "rms_norm": lambda x, dim: F.rms_norm(x.movedim(dim, 1), (x.shape[dim],), eps=1e-6),
    "batch_norm": lambda x, dim: F.batch_norm(x.movedim(dim, 0), None, None, training=True),
    "index_add": lambda x, dim: x.narrow(dim, 0, 2).index_add(dim, torch.arange(x.shape[dim]) % 2, x),
}
CONTRACTIONS = {
    "matmul": lambda a, b: a.T @ b,
    "vector": lambda a, b: a[:, 0] @ b,
    "multiply and sum": lambda a, b: (a[:, :, None] * b[:, None]).sum(0),
    "einsum": lambda a, b: torch.einsum("ti,tj->ji", a, b),
}


def assert_as_exact_as_eager(functions, *arguments):
    def all_of(*arguments):
        return [function(*arguments) for function in functions.values()]

    exact = all_of(*(one.double() if torch.is_tensor(one) else one for one in arguments))
    ratios = {}
    for name, got, eager, want in zip(
        functions, compiled(all_of)(*arguments), all_of(*arguments), exact, strict=True
    ):
        rounding = torch.finfo(got.dtype).eps * want.abs().max()
        ratios[name] = float((got - want).abs().max() / max((eager - want).abs().max(), rounding))
    assert {name: ratio for name, ratio in ratios.items() if not ratio <= 3} == {}


@pytest.mark.parametrize("length", LENGTHS)
@pytest.mark.parametrize("dtype", [torch.float32, pytest.param(torch.bfloat16, marks=pytest.mark.slow)])
@pytest.mark.parametrize("dim", [0, 1])
def test_reductions_and_scans(length, dtype, dim):
    assert_as_exact_as_eager(ALONG, torch.rand(length, 3).to(dtype).movedim(0, dim).contiguous(), dim)


@pytest.mark.parametrize("length", LENGTHS)
@pytest.mark.parametrize("draw", [torch.rand, torch.randn])
@pytest.mark.parametrize("widths", [(4, 8), (2, 3)])
def test_contractions(length, draw, widths):
    for name, function in CONTRACTIONS.items():
        torch.compiler.reset()
        assert_as_exact_as_eager({name: function}, *(draw(length, width) for width in widths))


@pytest.mark.parametrize(("mean", "scale"), [(1e6, 1), (0, 1e17), (0, 1e-25), (1e36, 1e34)])
def test_a_deviation_keeps_its_whole_range(mean, scale):
    functions = {"all": torch.std, "columns": lambda x: x.std(0), "rows": lambda x: torch.std_mean(x, 1)[0]}
    assert_as_exact_as_eager(functions, torch.randn(20000, 24) * scale + mean)


def test_a_batch_norm_of_constant_columns_is_zero():
    x = torch.randn(1, 8).repeat(16400, 1)
    assert compiled(lambda x: F.batch_norm(x, None, None, training=True))(x).count_nonzero() == 0


def test_a_sum_that_cancels_is_rounded_once():
    x = torch.randn(131074).sort()[0]
    assert torch.equal(compiled(torch.sum)(x), x.double().sum().float())


@pytest.mark.parametrize("rows", [32, 61, 1000])
def test_sums_of_equal_rows(rows):
    assert_as_exact_as_eager({"sum": torch.sum}, torch.rand(1, 33).repeat(rows, 1), 0)
