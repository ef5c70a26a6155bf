"""Steps whose every size varies, with each kind of kernel. As a script it runs them on the simulator."""

import torch
import torch.nn.functional as F
from backend_kit import assert_close, compiled, step

STEPS = {
    "rows": lambda x, w: ((x * w).softmax(1) * w, F.layer_norm(x, w.shape, w), x.logsumexp(1), x.mean()),
    "views": lambda x, w: (
        x.t().contiguous().sin(),
        (x.flip(1) * w).roll(1, 1)[:, 1:] + x[:, -1:],
        x.t() @ x[:, :2],
    ),
    "parts": lambda x, w: (
        torch.cat([x, x[:, :1] * 2, x.cos()], 1),
        F.pad(x * w, (2, 3)),
        x[:, ::2].cumsum(1),
    ),
    "indices": lambda x, w: (
        x.gather(1, x.detach().argmax(1, keepdim=True)),
        w[torch.arange(x.numel(), device=x.device) * 7 % w.shape[0]].tanh(),
        (x[:, None, :] * x[None, :, :]).sum(2).tril().diagonal(),
    ),
    "halves": lambda x, w: (
        (x.bfloat16() + w.bfloat16()).float(),
        (x > 0).to(torch.int8) + 1,
        x.half().amax(0),
    ),
}


def compare(name, device, shapes):
    function = STEPS[name]
    fast = compiled(function, dynamic=True)
    for rows, columns in shapes:
        x, w = torch.randn(rows, columns), torch.randn(columns)
        want = step(function, x.clone().requires_grad_(), w.clone().requires_grad_())
        outputs = fast(*(given := [one.to(device).requires_grad_() for one in (x, w)]))
        generator, roots = torch.Generator().manual_seed(1), [one for one in outputs if one.requires_grad]
        tangents = [torch.randn(one.shape, generator=generator).to(one.dtype).to(device) for one in roots]
        got = [*outputs, *torch.autograd.grad(roots, given, tangents), *given]
        assert_close([one.detach().cpu() for one in got], want, 2e-2 if name == "halves" else 2e-4)


if __name__ == "__main__":
    for each in STEPS:
        compare(each, "cuda", [(3, 37), (5, 301), (2, 312), (9, 64), (3, 1030), (2, 17001)])
        print(each)
