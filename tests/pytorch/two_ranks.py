"""One of two ranks: `two_ranks.py RANK FOLDER ENTRY...`. Leaves its plans and gradients in the folder."""

import contextlib
import datetime
import sys
from pathlib import Path

import torch
import torch.distributed as dist
import torch_kit
from cutline.torch import Partitioner
from torch import nn
from torch.distributed import _functional_collectives as collectives
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard


def model_and_batch():
    torch.manual_seed(0)
    return nn.Sequential(torch_kit.Gated(8), torch_kit.Gated(8)), torch.randn(2, 64, 8)


def compiled(entry, fn, plans):
    if entry == "backend":
        return torch_kit.compile_through(entry, fn, peak_memory="min", on_plan=plans.append)
    partitioner = Partitioner(peak_memory="min")
    partitioner.plans = plans
    return getattr(torch_kit, entry)(fn, partitioner)


def ddp(entry, model, x, plans):
    wrapped = nn.parallel.DistributedDataParallel(model)
    compiled(entry, wrapped, plans)(x).square().mean().backward()
    return [one.grad for one in model.parameters()]


def fsdp2(entry, model, x, plans):
    mesh = init_device_mesh("cpu", (2,))
    for block in model:
        block.forward = compiled(entry, block.forward, plans)
        fully_shard(block, mesh=mesh)
    fully_shard(model, mesh=mesh)(x).square().mean().backward()
    return [one.grad.full_tensor() for one in model.parameters()]


class Averaged(torch.autograd.Function):
    @staticmethod
    def forward(ctx, weight):
        return collectives.all_reduce(weight, "sum", dist.group.WORLD) / 2

    @staticmethod
    def backward(ctx, gradient):
        return collectives.all_reduce(gradient, "sum", dist.group.WORLD) / 2


def collectives_in_the_graph(entry, model, x, plans):
    def loss(x):
        weights = {name: Averaged.apply(one) for name, one in model.named_parameters()}
        return torch.func.functional_call(model, weights, (x,)).square().mean()

    compiled(entry, loss, plans)(x).backward()
    assert any("all_reduce" in name for name in plans[0].backward)
    assert not any("all_reduce" in name for name in plans[0].recomputed)
    return [one.grad for one in model.parameters()]


def gather_beside_other_work(x):
    def work(x):
        shard = (x[0] * (dist.get_rank() + 1)).sin()
        gathered = collectives.all_gather_tensor(shard, 0, dist.group.WORLD)
        return gathered + ((shard * 2).cos() @ x[1].T @ x[1]).repeat(2, 1)

    own_plans = []
    options = {"on_plan": own_plans.append}
    torch.testing.assert_close(torch.compile(work, backend="cutline", options=options)(x), work(x))
    calls = [
        name.partition("_")[0] for name in own_plans[0].forward if name.startswith(("all", "mm", "wait"))
    ]
    assert calls == ["all", "mm", "mm", "wait"], calls

    def broadcast_transposed(x):
        return collectives.broadcast((x * (dist.get_rank() + 1)).T, 0, dist.group.WORLD) + 1

    large = torch.ones(1000, 2000)
    assert torch.equal(torch.compile(broadcast_transposed, backend="cutline")(large), large.T + 1)


class WithHead(nn.Module):
    def __init__(self):
        super().__init__()
        self.body, self.head = nn.Sequential(torch_kit.Gated(8), torch_kit.Gated(8)), nn.Linear(8, 512)

    def forward(self, x):
        logits = self.head(self.body(x))
        return logits.logsumexp(-1).mean(), logits


def accumulated_gradients(wrap, is_compiled):
    """Over batches whose lengths differ between the ranks, the first of each pair without communication."""
    torch.manual_seed(0)
    model = WithHead()
    if is_compiled:
        model.forward = torch.compile(model.forward, backend="cutline", options={"memory": "min"})
    run = wrap(model)
    for count, length in enumerate([64, 64, 48, 80]):
        sharded, syncs = run is model, count % 2 == 1
        if sharded:
            model.set_requires_gradient_sync(syncs)
        with contextlib.nullcontext() if sharded or syncs else run.no_sync():
            loss, logits = run(torch.linspace(-1, 1, 8 * (length + 9 * dist.get_rank())).view(-1, 8))
            assert (type(logits) is not torch.Tensor) == is_compiled
            (loss + logits.square().mean() if count == 2 else loss).backward()
    return [one.grad.full_tensor() if sharded else one.grad for one in model.parameters()]


def split_at_buckets():
    model, x = WithHead(), torch.linspace(-1, 1, 512).view(64, 8)
    model.body = nn.Sequential(nn.Linear(8, 600), *(nn.Linear(600, 600) for _ in range(2)), nn.Linear(600, 8))
    wrapped = nn.parallel.DistributedDataParallel(model, bucket_cap_mb=1)
    want = torch.autograd.grad(model(x)[0], [*model.parameters()])
    torch.compile(wrapped, backend="cutline", options={"memory": "min"})(x)[0].backward()
    torch.testing.assert_close(tuple(one.grad for one in model.parameters()), want)


def under_one_budget():
    mesh = init_device_mesh("cpu", (2,))
    for wrap in nn.parallel.DistributedDataParallel, lambda model: fully_shard(model, mesh=mesh):
        torch.compiler.reset()
        torch.testing.assert_close(accumulated_gradients(wrap, True), accumulated_gradients(wrap, False))


SCHEMES = [ddp, fsdp2, collectives_in_the_graph]


def main(rank, folder, entries):
    torch.set_num_threads(1)
    store = (folder / "store").as_uri()
    dist.init_process_group("gloo", store, datetime.timedelta(minutes=10), world_size=2, rank=rank)
    results = {}
    for entry in entries:
        for scheme in SCHEMES:
            torch.compiler.reset()
            (model, batch), plans = model_and_batch(), []
            gradients = scheme(entry, model, batch[rank], plans)
            results[entry, scheme.__name__] = [(plan.saved, plan.backward) for plan in plans], gradients
    if "backend" in entries:
        gather_beside_other_work(batch)
        under_one_budget()
        torch.compiler.reset()
        split_at_buckets()
    torch.save(results, folder / f"{rank}.pt")
    dist.destroy_process_group()


if __name__ == "__main__":
    main(int(sys.argv[1]), Path(sys.argv[2]), sys.argv[3:])
