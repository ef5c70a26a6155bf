"""What real graphs hold: views, mutations, odd layouts and types, and ops that only PyTorch can run."""

import pytest
import torch
import torch.nn.functional as F
from backend_kit import assert_close, check, compiled, fresh_compiler, leaf, step  # noqa: F401
from torch import nn


def test_outputs_have_eagers_strides_and_share_what_eagers_share():
    def function(x, w):
        y = x @ w
        return y.t().sin(), y[1:, ::2], y, x[2], x.cos(), x.cos(), x.sum(0).expand(3, 4)

    x, w = leaf(4, 4), leaf(4, 6)
    got, want = step(compiled(function), x, w), step(function, x, w)
    assert_close(got, want)

    def layouts(tensors):
        addresses = [one.untyped_storage().data_ptr() for one in tensors]
        return [
            (one.stride(), one.storage_offset(), addresses.index(a))
            for one, a in zip(tensors, addresses, strict=True)
        ]

    assert layouts([*got[:7], x]) == layouts([*want[:7], x])


def test_output_may_be_changed_in_place():
    x = leaf(4, 4)
    y = compiled(lambda x: (x * 2).view(16)[4:])(x)
    y.mul_(3).sum().backward()
    assert x.grad.tolist() == [[0] * 4, *[[6] * 4] * 3]


def test_inputs_with_any_strides_and_alignment():
    def function(shifted, columns, repeated, state):
        state.add_(1)
        return shifted @ columns * repeated

    def arguments():
        torch.manual_seed(0)
        return leaf(17)[1:].view(4, 4), leaf(6, 4).t(), leaf(7)[1:].expand(4, 6), torch.zeros(5, 3)[1:, 1]

    assert_close(step(compiled(function), *arguments()), step(function, *arguments()))


def test_empty_tensors_scalars_and_constants():
    def function(empty, scalar):
        return empty.sin() * scalar, empty.sum(0) + torch.tensor([1.0, 2, 3]) * scalar, None, 7

    check(function, torch.ones(0, 3, requires_grad=True), leaf())


def test_float_argument_that_changes():
    function = lambda x, rate: x.sin() * rate  # noqa: E731
    ours, x = compiled(function), leaf(8)
    for rate in 0.5, 0.25, 0.125:
        assert_close(step(ours, x, rate), step(function, x, rate))


def test_backward_sees_the_old_value_of_a_mutated_input():
    def function(x, state):
        y = (x * state.exp()).cos()
        state.copy_(x.detach().sum(0))
        return y

    check(function, leaf(8, 4), torch.rand(4), saved_bytes=16)


def test_mutated_input_that_has_a_gradient():
    def function(h):
        return h.mul_(3).cos()

    x = leaf(8)
    results = [step(lambda x, run=run: (run(h := x * 2), h), x) for run in (compiled(function), function)]
    assert_close(*results)


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_convolution_and_batch_norm(layout):
    def build():
        torch.manual_seed(0)
        layers = (
            nn.Conv2d(3, 4, 3, bias=False),
            nn.BatchNorm2d(4),
            nn.ReLU(),
            nn.MaxPool2d(2),
            nn.Conv2d(4, 4, 1),
        )
        return nn.Sequential(*layers).to(memory_format=layout)

    ours, eager, x = build(), build(), leaf(2, 3, 8, 8).contiguous(memory_format=layout).detach()
    got, want = step(compiled(ours), x), step(eager, x)
    assert_close([*got, *ours.buffers()], [*want, *eager.buffers()], 1e-4)
    assert got[0].stride() == want[0].stride()


def test_attention_on_operands_that_cutline_lays_out():
    def function(q, k):
        turned = (k.transpose(-1, -2) * 2).transpose(-1, -2)
        return F.scaled_dot_product_attention(q.sin(), turned, k, is_causal=True).cos()

    plan = check(function, leaf(2, 2, 8, 8), leaf(2, 2, 8, 8), saved_bytes=0)
    assert any("attention" in name for name in plan.recomputed)


@torch.library.custom_op("cutline_tests::double_flat", mutates_args=["calls"])
def double_flat(x: torch.Tensor, calls: torch.Tensor) -> torch.Tensor:
    if calls.add_(1) > 2:
        raise KeyError("called too often")
    return x.t().view(-1) * 2


double_flat.register_fake(lambda x, calls: x.new_empty(x.numel()))


def test_custom_op_gets_the_traced_strides_and_its_errors_come_through():
    function = lambda x, calls: double_flat(x.t().sin(), calls).cos()  # noqa: E731
    ours, x, calls = compiled(function), torch.randn(3, 4), torch.zeros(())
    assert_close([ours(x, calls)], [function(x, calls)])
    with pytest.raises(KeyError, match="too often"):
        ours(x, calls)


def test_types_that_cutline_lacks():
    def function(x, turn):
        turned = torch.view_as_real(torch.view_as_complex(x.sin().view(4, 2, 2)) * turn.conj())
        return turned.cos(), turn * 2, (x.detach() * 3).to(torch.float8_e4m3fn).float() + 1

    check(function, leaf(4, 4), torch.randn(2, dtype=torch.complex64))


def test_numbers_that_depend_on_data_and_branches():
    def function(x, count):
        return torch.cond(x.sum() > 0, torch.sin, torch.cos, (x * count.item(),)).exp()

    check(function, leaf(8), torch.tensor(3))


def test_a_graph_whose_sizes_all_depend_on_data_is_left_to_pytorch():
    with pytest.warns(UserWarning, match="has a size that depends on data"):
        check(lambda x, mask: x[mask].sin().sum(), leaf(16), torch.rand(16) > 0.5)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float64])
def test_matmul_types(dtype):
    def function(x, w, bias):
        return F.linear(x, w, bias), x @ x.mT

    tolerance = 4 * torch.finfo(dtype).eps if dtype.itemsize == 2 else 1e-12
    check(
        function,
        leaf(3, 40, 300, dtype=dtype),
        leaf(24, 300, dtype=dtype),
        leaf(24, dtype=dtype),
        tolerance=tolerance,
    )


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("...ij,jk", [(2, 3, 4), (4, 5)]),
        ("ab,...b,c->a...", [(3, 1), (2, 4), (5,)]),
        ("ii,ij->j", [(3, 3), (3, 2)]),
    ],
)
def test_einsum(equation, shapes):
    check(lambda *operands: torch.einsum(equation, *operands), *(leaf(*shape) for shape in shapes))


def test_einsum_has_eagers_layout():
    def function(weights, values):
        return torch.einsum("bhqk,bkhd->bqhd", weights, values).transpose(1, 2).view(6, 4, 6)

    check(function, leaf(2, 3, 4, 5), leaf(2, 5, 3, 6))


def test_einsum_keeps_only_the_operands_that_eager_keeps():
    def function(x, frozen):
        h = x * 2
        h += torch.einsum("bnd,de->bne", h, frozen)
        return h

    check(function, leaf(2, 3, 4), torch.randn(4, 4))


def test_kernels_that_count_on_contiguous_operands():
    def function(v, g, ids):
        bags = F.embedding_bag(ids[:, 1], v, torch.tensor([0, 3]))
        return torch._weight_norm(v, g, 0).t().sin(), F.pdist(v.t()), bags

    check(function, leaf(6, 8), leaf(6, 1), torch.randint(6, (6, 3)))


@pytest.mark.skipif(torch.__version__ < "2.14", reason="PyTorch's own tracing loses this gradient")
def test_assignment_to_data_is_left_to_pytorch():
    def function(x, w):
        w.data = w.data * 0.5
        return (x * w).sin()

    with pytest.warns(UserWarning, match="replaces an input's storage"):
        check(function, leaf(8), nn.Parameter(torch.ones(8)), saved_bytes=32)


def test_inference_updates_an_input_wherever_it_lies():
    def function(x, cache):
        before = cache.sum()
        cache[1:3] = x.exp()
        return before, cache * 2

    def arguments():
        return torch.arange(2.0), torch.ones(5)[1:]

    assert_close(step(compiled(function), *arguments()), step(function, *arguments()))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_matmul_of_many_ragged_tiles(dtype):
    check(
        F.linear, *(leaf(*shape, dtype=dtype) for shape in ((2100, 40), (1100, 40), (1100,))), tolerance=1e-4
    )
