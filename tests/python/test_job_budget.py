"""`memory`, on the dry card and on the CPU. Each job is a process, since the budget is the process's."""

import json
import logging
import re
import subprocess
import sys

import cutline
import cutline.torch
import pytest
import torch
from backend_kit import assert_close, compiled, fresh_compiler, output_of, step  # noqa: F401
from cutline.torch import progress
from cutline.torch.job.meters import cgroup_limits
from cutline.torch.job.timeline import Kind, Moment, Needs, Span, Timeline
from job_kit import HERE, LanguageModel
from torch.utils.checkpoint import checkpoint

MIB = 1 << 20

JOB = """
import ctypes, json, sys, warnings, torch, cutline.torch
from job_kit import LanguageModel
given = json.loads(sys.argv[1])
counts = ctypes.CDLL(None).dry_card_counts
counts.restype = ctypes.c_char_p
torch.backends.cuda.enable_cudnn_sdp(False)
torch.empty(given.get("earlier", 0), dtype=torch.uint8, device="cuda")
torch.cuda.empty_cache()
with torch.device("cuda"):
    model = LanguageModel(layers=given.get("layers", 4), width=1024, vocabulary=32000)
    for number, block in enumerate(model.blocks):
        # As a cache's index does, it gives each block a graph of its own.
        block.number = number
        block.register_forward_pre_hook(lambda block, given: (given[0] + block.number,))
if given.get("nothing_fits_the_holes"):
    import cutline.torch.job.chooser
    cutline.torch.job.chooser.all_fit = lambda events, holes: False
how = {"backend": "cutline", "options": given["options"]}
for part in model.blocks if given.get("blocks") else [model]:
    part.compile(**how)
optimizer = torch.optim.AdamW(model.parameters(), fused=True)
with warnings.catch_warnings(record=True) as caught:
    warnings.simplefilter("always")
    for length in given.get("lengths", [1024] * 4):
        counts()
        with torch.autocast("cuda", torch.bfloat16):
            loss = model(torch.zeros(16, length, dtype=torch.long, device="cuda"))[0]
        loss.backward()
        torch.empty(given.get("spike", 0), dtype=torch.uint8, device="cuda")
        optimizer.step()
        optimizer.zero_grad()
print(json.dumps({
    "peak": torch.cuda.max_memory_reserved(), "last": json.loads(counts()), "ledger": cutline.torch.ledger(),
    "warnings": [str(one.message) for one in caught if "Cutline" in str(one.message)],
    "fraction": torch.cuda.get_per_process_memory_fraction(),
    "graphs": torch._dynamo.utils.counters["stats"]["unique_graphs"],
}))
"""

CPU_JOB = """
import resource, torch
from job_kit import LanguageModel
model, tokens = LanguageModel(layers=3, width=128, vocabulary=16384), torch.randint(16384, (8, 512))
torch.compile(torch.sin, backend="cutline")(torch.ones(2, requires_grad=True))
torch.optim.AdamW(model.parameters())
peak = lambda: resource.getrusage(resource.RUSAGE_SELF).ru_maxrss << 10
budget = peak() + (256 << 20)
run = torch.compile(model, backend="cutline", options={"memory": budget})
optimizer = torch.optim.AdamW(model.parameters())
for _ in range(3):
    run(tokens)[0].backward()
    optimizer.step()
    optimizer.zero_grad()
print(peak() / budget)
"""


def on_dry_card(card=81920, **given):
    text = output_of("-c", JOB, json.dumps(given), dry=True, DRY_CARD_MIB=str(card), PYTHONPATH=str(HERE))
    return json.loads(text.splitlines()[-1])


def test_a_job_fills_its_budget_and_says_how(tmp_path):
    job = on_dry_card(options={"memory": "3GiB", "report": str(tmp_path / "plan.html")})
    assert 0.9 * 3072 * MIB <= job["peak"] <= 3072 * MIB
    assert "frees" not in job["last"]
    assert (job["warnings"], job["fraction"]) == ([], 1)
    rows = {
        what: float(size.replace(",", "")) for size, what in re.findall(r"(\S+) MiB  (.*)", job["ledger"])
    }
    assert rows["optimizer state"] == pytest.approx(2 * rows["weights"], abs=2)
    assert sum(rows.values()) == pytest.approx(2 * rows["budget"], abs=5)
    assert rows["budget"] == 3072 and rows["slack"] > 0
    page = (tmp_path / "plan.html").read_text()
    assert "budget: 3,072 MiB" in page and "backward of LanguageModel.forward" in page


@pytest.mark.slow
def test_with_no_option_the_budget_is_the_card_and_a_late_long_batch_fits():
    assert on_dry_card(3400, options=None, lengths=[512, 640, 640, 1280])["peak"] > 2500 * MIB


def test_where_no_plan_fits_one_block_each_tensor_gets_its_own():
    job = on_dry_card(3400, options={"host_memory": 0}, nothing_fits_the_holes=True)
    assert job["last"]["frees"] > 10
    assert job["warnings"] == []


def test_blocks_share_the_budget_however_many_graphs_they_need():
    job = on_dry_card(options={"memory": "12GiB"}, blocks=True, layers=10)
    assert 0.9 * 12288 * MIB <= job["peak"] <= 12288 * MIB
    assert job["graphs"] >= 10
    assert "frees" not in job["last"]


GAN = """
import ctypes, json, torch
from torch import nn
counts = ctypes.CDLL(None).dry_card_counts
counts.restype = ctypes.c_char_p
def net():
    return nn.Sequential(*(one for _ in range(4) for one in (nn.Linear(1024, 1024), nn.GELU()))).cuda()
def flops(generator, critic, rows):
    x = torch.zeros(rows, 1024, device="cuda")
    for _ in range(5):
        counts()
        critic.zero_grad()
        critic(x).mean().backward()
        fake = generator(x)
        critic(fake.detach()).mean().backward()
        generator.zero_grad()
        critic(fake).mean().backward()
    return json.loads(counts())["matmul_flops"]
pair = net(), net()
print(flops(*(torch.compile(one, backend="cutline") for one in pair), 1 << 18) / flops(*pair, 1 << 18))
"""

HALVING = """
import cutline, torch
from torch import nn
parts = [nn.Sequential(nn.Linear(1024, 4096), nn.GELU(), nn.Linear(4096, 1024)).cuda() for _ in range(2)]
for part in parts:
    part.compile(backend="cutline", dynamic=True, options={"memory": "2GiB"})
for rows in 1 << 17, 1 << 12:
    try:
        for _ in range(3):
            parts[1](parts[0](torch.zeros(rows, 1024, device="cuda"))).mean().backward()
        print("fits")
    except cutline.BudgetError:
        print("refused")
"""

GROWING_ROOM = """
import torch
from cutline.torch.job.meters import CardMeter
meter = CardMeter(0)
meter.set_aside(4 << 30, 5 << 30)
pin = torch.empty(64 << 20, dtype=torch.uint8, device="cuda")
meter.set_aside(5 << 30, 5 << 30)
print(sorted(size >> 20 for size in meter.holes()))
"""

ACCUMULATING_BLOCKS = """
import torch
from torch import nn
class Block(nn.Linear):
    def forward(self, x):
        return x @ self.weight
blocks = [Block(4096, 4096, bias=False, device="cuda") for _ in range(4)]
for block in blocks:
    block.compile(backend="cutline", options={"memory": "min"})
def forward(count, first=0):
    return nn.Sequential(*blocks[first:count])(torch.zeros(8, 4096, device="cuda", requires_grad=True)).sum()
def gradients():
    return (torch.cuda.memory_allocated() - start) >> 26
def accumulate():
    for _ in range(3):
        forward(4).backward()
    nn.Sequential(*blocks).zero_grad()
accumulate()
start = torch.cuda.memory_allocated()
loss = forward(1)
print(gradients())
del loss
print(gradients())
accumulate()
(loss := forward(2)).backward()
print(gradients())
del loss
accumulate()
loss = forward(4, first=3)
print(gradients())
del loss
accumulate()
for block in blocks:
    torch.utils.swap_tensors(block.weight, nn.Parameter(block.weight.detach().clone()))
loss = forward(1)
print(gradients())
"""

ANOTHER_HEAD = """
import torch
from torch import nn
class Block(nn.Linear):
    def forward(self, x):
        return x @ self.weight
class Wide(nn.Linear):
    def forward(self, x):
        return (x.expand(2048, -1, -1).sin() @ self.weight).sin().sum()
trunk, *deep = (Block(4096, 4096, bias=False, device="cuda") for _ in range(9))
wide = Wide(4096, 4096, bias=False, device="cuda")
for one in (trunk, *deep, wide):
    one.compile(backend="cutline", dynamic=False, options={"memory": "1700MiB"})
for _ in range(3):
    for head, rows, passes in (deep, 1, 2), ([wide], 8, 1):
        model = nn.Sequential(trunk, *head)
        for _ in range(passes):
            model(torch.zeros(rows, 4096, device="cuda", requires_grad=True)).sum().backward()
        model.zero_grad()
print(torch.cuda.max_memory_reserved() >> 20)
"""

# As under Lightning, forward runs beside the last step's gradients, and backward without them.
CLEARED_BEFORE_BACKWARD = """
import torch
from job_kit import LanguageModel
torch.backends.cuda.enable_cudnn_sdp(False)
with torch.device("cuda"):
    model = LanguageModel(layers=2, width=2048, vocabulary=32000)
run = torch.compile(model, backend="cutline", dynamic=True, options={"memory": "2900MiB", "host_memory": 0})
for length in 512, 512, 512, 496:
    loss = run(torch.zeros(8, length, dtype=torch.long, device="cuda"))[0]
    model.zero_grad()
    loss.backward()
print(torch.cuda.max_memory_reserved() >> 20)
"""


def test_a_new_length_counts_on_what_the_script_frees_before_backward():
    assert int(output_of("-c", CLEARED_BEFORE_BACKWARD, dry=True, PYTHONPATH=str(HERE))) <= 2900


def test_the_room_grows_beside_a_block_that_a_tensor_pins():
    assert json.loads(output_of("-c", GROWING_ROOM, dry=True)) == [1024, 4032]


def test_no_block_is_reserved_where_the_allocator_would_round_it_up():
    settings = {"PYTORCH_CUDA_ALLOC_CONF": "roundup_power2_divisions:4"}
    assert json.loads(output_of("-c", GROWING_ROOM, dry=True, **settings)) == []


def test_places_for_the_gradients_of_graphs_that_do_not_come_refuse_no_job():
    assert int(output_of("-c", ANOTHER_HEAD, dry=True)) <= 1700


def test_the_gradients_of_all_blocks_are_placed_at_once_and_unused_places_are_freed():
    """After a forward, its graph dropped, a round of two blocks, the last alone, and new weights."""
    assert output_of("-c", ACCUMULATING_BLOCKS, dry=True).split() == ["4", "0", "2", "1", "0"]


@pytest.mark.slow
def test_a_backward_that_comes_after_other_rounds_gets_its_fastest_plan():
    assert float(output_of("-c", GAN, dry=True)) == pytest.approx(1)


@pytest.mark.slow
def test_a_smaller_batch_fits_after_a_refusal():
    assert output_of("-c", HALVING, dry=True).split() == ["refused", "fits"]


@pytest.mark.slow
def test_eager_code_that_passes_the_budget_is_named_once_and_old_peaks_stay():
    job = on_dry_card(options={"memory": "3GiB"}, spike=4 << 30, earlier=9 << 30)
    (warning,) = job["warnings"]
    assert "between the backward pass of LanguageModel.forward" in warning
    assert job["peak"] == 9 << 30


@pytest.mark.parametrize(
    "seeds", [(5, 5), (136, 136), pytest.param((0, 39), marks=pytest.mark.slow)], ids=str
)
def test_random_jobs_keep_their_budget_or_name_one_that_they_keep(seeds):
    lines = output_of(HERE / "random_jobs.py", *map(str, seeds), dry=True).splitlines()
    assert len(lines) == seeds[1] - seeds[0] + 1
    for result in map(json.loads, lines):
        last = result["tries"][-1]
        # No refusal can foresee a batch that is longer than any so far.
        if "peak" in last or len({*result["job"]["lengths"]}) == 1:
            assert last["peak"] <= last["memory"], result


def test_the_resident_size_stays_within_the_budget():
    done = subprocess.run([sys.executable, "-c", CPU_JOB], cwd=HERE, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert float(done.stdout) <= 1


def test_a_refusal_names_modules():
    with pytest.raises(cutline.BudgetError) as refusal:
        compiled(LanguageModel(), memory="1MiB")(torch.randint(2048, (4, 64)))
    text = str(refusal.value)
    assert re.search(r'least that works is memory="\d+MiB"', text)
    assert "weights" in text and "lm_head: " in text
    assert not re.search(r"mm_\d", text)


def test_a_refusal_names_outputs():
    def head(x, weight):
        logits = x @ weight
        return logits

    with pytest.raises(cutline.BudgetError, match='output "logits"'), torch.no_grad():
        compiled(head, memory=1000)(torch.ones(64, 8), torch.ones(8, 512))


def test_the_partitioner_takes_memory():
    def through(memory):
        partitioner = cutline.torch.Partitioner(memory=memory)
        torch.compiler.reset()
        backend = torch._dynamo.backends.common.aot_autograd(
            fw_compiler=lambda module, _: module.forward, partition_fn=partitioner
        )
        assert_close(step(torch.compile(model, backend=backend), batch), step(model, batch))
        return partitioner.plans[0].peak_bytes

    model, batch = LanguageModel(layers=4, vocabulary=64), torch.randint(64, (4, 64))
    assert through("min") < 0.6 * through("1TiB")
    with pytest.raises(Exception, match="BudgetError: the job does not fit"):
        through("1MiB")


def test_a_checkpoint_gets_the_same_plan_both_times():
    model, x = LanguageModel().blocks[0], torch.randn(4, 64, 32, requires_grad=True)
    fast = compiled(model, memory="min")
    for _ in range(2):
        assert_close(step(lambda x: checkpoint(fast, x, use_reentrant=False), x), step(lambda x: model(x), x))


def test_new_plans_are_logged(caplog):
    model = compiled(LanguageModel(), memory="min")
    with caplog.at_level(logging.INFO, "cutline.memory"):
        for _ in range(4):
            model(torch.randint(2048, (4, 64)))[0].backward()
            model.zero_grad()
    assert caplog.text.count("graph LanguageModel.forward") == 1


@pytest.mark.parametrize("is_terminal", [False, True])
def test_a_terminal_is_shown_progress_and_then_one_line(is_terminal, capsys, monkeypatch):
    monkeypatch.setattr(progress, "QUIET_SECONDS", 0.01)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: is_terminal)
    model = compiled(LanguageModel(), memory="min")
    for _ in range(4):
        model(torch.randint(2048, (4, 64)))[0].backward()
        model.zero_grad()
    shown = capsys.readouterr().err
    assert ("cutline: compiling LanguageModel.forward" in shown) == is_terminal
    assert len(re.findall(r"a step takes .* MiB of .* MiB; saving memory adds .*\n", shown)) == is_terminal


@pytest.mark.parametrize("memory", ["lots", -1, True, "12 GiBs"])
def test_a_bad_size(memory):
    with pytest.raises(cutline.UserError, match="memory must be a size"):
        cutline.torch.Partitioner(memory=memory)


def test_the_room_goes_to_the_best_gain_for_each_byte():
    lean = Needs(10, 0, 0, 10, cost=100)
    cheap, dear = Needs(20, 10, 0, 20, cost=50), Needs(20, 10, 0, 20, cost=90)
    moments = [Moment(Kind.FORWARD, 0, 0), Moment(Kind.FORWARD, 1, 0), Moment(Kind.EAGER, 1, 0, rise=30)]
    moments += [Moment(Kind.BACKWARD, 1, 0), Moment(Kind.BACKWARD, 0, 0)]
    timeline = Timeline(moments=moments, spans=[Span(0, 4, lean, [4]), Span(1, 3, lean, [3])])
    menus = [[lean, cheap], [lean, dear]]
    assert [timeline.allot(menus, room) for room in (39, 40, 50)] == [
        [lean, lean],
        [cheap, lean],
        [cheap, dear],
    ]


@pytest.mark.parametrize(("rise", "noise", "saved"), [(0, 0, 20), (15, 0, 0), (15, 5, 20), (30, 5, 0)])
def test_the_leanest_plan_follows_readings_only_beyond_their_noise(rise, noise, saved):
    menu = [Needs(30, 20, 0, 30), Needs(32, 0, 0, 32)]
    moments = [Moment(Kind.FORWARD, 0, 0), Moment(Kind.EAGER, 0, 0, rise), Moment(Kind.BACKWARD, 0, 0)]
    timeline = Timeline(noise=noise, moments=moments, spans=[Span(0, 2, menu[0], [2])])
    assert timeline.leanest([menu])[0].saved == saved


def test_limits_of_enclosing_cgroups_count(tmp_path):
    files = {
        "proc/self/cgroup": "0::/jobs/7\n4:cpu,memory:/old\n3:pids:/other\n",
        "sys/fs/cgroup/jobs/7/memory.max": "max\n",
        "sys/fs/cgroup/jobs/memory.max": "4096\n",
        "sys/fs/cgroup/memory/old/memory.limit_in_bytes": "8192\n",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert cgroup_limits(tmp_path) == [4096, 8192]
