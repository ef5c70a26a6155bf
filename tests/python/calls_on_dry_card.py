"""PyTorch's real attention kernels and grouped matmul, called natively. They run on the dry card."""

import pytest
import torch
import torch.nn.functional as F
from backend_kit import compiled, fresh_compiler  # noqa: F401
from on_simulator import counts
from test_backend_attention import holds_a_square
from torch.nn.attention import SDPBackend, sdpa_kernel


def distance(q):
    places = torch.arange(q.shape[2], device="cuda")
    return places[:, None] - places


def in_window(q):
    return (distance(q) >= 0) & (distance(q) < 64)


def in_documents(q, starts):
    numbers = starts.cumsum(3)
    return (distance(q) >= 0) & (numbers == numbers.mT)


CASES = {
    "flash": (torch.bfloat16, lambda q, shown: {"is_causal": True, "scale": 0.3}),
    "flash with dropout": (torch.float16, lambda q, shown: {"dropout_p": 0.1}),
    "window": (torch.bfloat16, lambda q, shown: {"attn_mask": in_window(q)}),
    "padded": (torch.bfloat16, lambda q, shown: {"attn_mask": (distance(q) >= 0) & shown}),
    "padded window": (torch.bfloat16, lambda q, shown: {"attn_mask": in_window(q) & shown}),
    "documents": (torch.float16, lambda q, shown: {"attn_mask": in_documents(q, shown)}),
    "documents in a window": (
        torch.bfloat16,
        lambda q, shown: {"attn_mask": in_window(q) & in_documents(q, shown)},
    ),
    "padded documents": (torch.bfloat16, lambda q, shown: {"attn_mask": in_documents(q, ~shown) & shown}),
    "window in bands": (torch.float32, lambda q, shown: {"attn_mask": in_window(q) & shown}),
    "efficient": (torch.float32, lambda q, shown: {"is_causal": True}),
    "learnt bias": (torch.bfloat16, lambda q, shown: {"attn_mask": q[..., :1] * distance(q)}),
}


def check_native(function, operands_at, python_calls):
    plans = []
    fast = compiled(function, dynamic=True, on_plan=plans.append)
    for length in (256, 2600, 2600):
        operands = operands_at(length)
        counts()
        output = fast(*operands)
        output.backward(torch.ones_like(output))
    assert "waits" not in counts()
    assert python_calls == []
    assert all(one.grad.shape == one.shape for one in operands if one.requires_grad)
    return plans[-1]


@pytest.mark.parametrize("name", CASES)
def test_attention(name, python_calls):
    dtype, options = CASES[name]

    def attention(q, k, v, shown):
        q, k, v = (one.transpose(1, 2) for one in (q * 2, k, v))
        return F.scaled_dot_product_attention(q, k, v, **options(q, shown)).transpose(1, 2).view(2, -1).tanh()

    def operands_at(length):
        shown = torch.ones(2, 1, 1, length, dtype=torch.bool, device="cuda")
        return *(
            torch.empty(2, length, 4, 64, dtype=dtype, device="cuda").requires_grad_() for _ in "qkv"
        ), shown

    with sdpa_kernel([SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION]):
        plan = check_native(attention, operands_at, python_calls)
    assert holds_a_square(plan, 2600) == (name == "learnt bias")


def test_grouped_matmul(python_calls):
    def operands_at(length):
        rows, weights = (
            torch.empty(shape, dtype=torch.bfloat16, device="cuda").requires_grad_()
            for shape in ((length, 64), (4, 64, 128))
        )
        return rows, weights, torch.empty(4, dtype=torch.int32, device="cuda")

    check_native(lambda x, w, ends: F.grouped_mm(x * 2, w, offs=ends).tanh(), operands_at, python_calls)
