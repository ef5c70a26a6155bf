"""Convolutions run with their channels innermost, and a script cannot tell."""

import copy

import pytest
import torch
import torch.nn.functional as F
from backend_kit import assert_close, compiled, fresh_compiler, leaf, step  # noqa: F401
from torch import nn
from torch.utils.checkpoint import checkpoint

BETWEEN = {
    "batch norm": lambda x: F.batch_norm(x, None, None, training=True).tanh(),
    "group norm": lambda x: F.silu(F.group_norm(x, 2)),
    "pools": lambda x: F.avg_pool2d(F.max_pool2d(x.tanh(), 3, 1, 1), 2) * F.adaptive_avg_pool2d(x, 1),
    "joined and padded": lambda x: F.pad(torch.cat([x[:, 3:].sin(), x[:, :3]], 1), (1, 2)).roll(1, 2),
    "checkpoint": lambda x: checkpoint(lambda x: F.max_pool2d(x, 2).sin(), x, use_reentrant=False),
    "softmax": lambda x: x.softmax(1) + x.flatten(2).softmax(2).view(x.shape),
    "upsampled": lambda x: F.interpolate(x, scale_factor=2),
    "viewed": lambda x: x.view(len(x), -1).logcumsumexp(1).view(x.shape),
    "strided": lambda x: x.as_strided(x.shape, (1, 2, 3, 4)).sin(),
    "one pixel": lambda x: x.mean((2, 3), keepdim=True),
}
KEEP_THE_LAYOUT = [*BETWEEN][:5]


class Network(nn.Module):
    def __init__(self, between, channels=3):
        super().__init__()
        self.first, self.between = nn.Conv2d(channels, 8, 3), between
        self.last = nn.Sequential(nn.Conv2d(8, 8, 3, padding=1, groups=8), nn.ConvTranspose2d(8, 4, 2, 2))

    def forward(self, x):
        return self.last(self.between(self.first(x)))


def check_like_eager(fast, model, x):
    got, want = step(fast, x), step(copy.deepcopy(model), x)
    # A bias before a norm has no gradient but for rounding, so all are judged on one scale.
    assert_close(*([torch.cat([one.flatten() for one in results])] for results in (got, want)))
    assert got[0].stride() == want[0].stride()


@pytest.fixture
def given_images(monkeypatch):
    """For each convolution and pool, whether its buffers had their channels innermost."""
    from cutline.torch.backend.external import ExternalCall

    found, call = [], ExternalCall.__call__

    def noted(self, buffers, on_cpu):
        results = call(self, buffers, on_cpu)
        images = [one for one in (*buffers, *results) if one.dim() == 4 and len(one) == 5]
        found.append(all(one.stride(1) == 1 for one in images))
        return results

    monkeypatch.setattr(ExternalCall, "__call__", noted)
    return found


@pytest.mark.parametrize("name", BETWEEN)
def test_a_network_matches_eager(name, given_images):
    model = Network(BETWEEN[name])
    check_like_eager(compiled(model), model, leaf(5, 3, 12, 10))
    # Only the script's own images are transposed: the input in both passes, and the tangent.
    assert name not in KEEP_THE_LAYOUT or given_images.count(False) <= 3 < len(given_images)


@pytest.mark.parametrize("channels", [1, 3])
def test_changing_sizes_under_a_budget(channels):
    model = Network(lambda x: BETWEEN["group norm"](BETWEEN["batch norm"](x)), channels)
    fast = compiled(model, dynamic=True, memory="min")
    for shape in ((5, 12, 10), (2, 33, 7), (1, 9, 9), (4, 3, 4)):
        check_like_eager(fast, model, leaf(shape[0], channels, *shape[1:]))


@pytest.mark.parametrize(
    "build",
    [
        lambda: [nn.Conv2d(4, 8, 4), nn.ConvTranspose2d(8, 3, 4)],
        lambda: [nn.Conv2d(4, 1, 3), nn.Conv2d(1, 8, 1)],
        lambda: [nn.Conv2d(4, 8, 1), nn.Conv2d(8, 8, 1), nn.AvgPool2d(4), nn.Upsample(scale_factor=2)],
        lambda: [nn.Conv2d(4, 4, 3, groups=4), nn.Conv2d(4, 8, 1)],
    ],
)
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_dimensions_of_size_one_leave_eagers_layout(build, layout):
    model = nn.Sequential(*build()).to(memory_format=layout)
    check_like_eager(compiled(model), model, leaf(2, 4, 4, 4))


def test_dropout_drops_the_same_pixels_in_backward():
    first, second = nn.Conv2d(3, 8, 1), nn.Conv2d(3, 8, 1)
    x, shift = leaf(5, 3, 6, 7), leaf(5, 8, 6, 7)
    output = compiled(lambda x, shift: F.dropout(first(x) + second(x) + shift, 0.5))(x, shift)
    (gradient,) = torch.autograd.grad(output.sum(), shift)
    assert torch.equal(gradient, (output != 0) * 2.0)
