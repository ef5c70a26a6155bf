import itertools
import json

import numpy as np
import pytest
from safetensors.numpy import load_file

LEANEST = ("--peak-memory", "min", "--host-memory", "1GiB")


@pytest.fixture
def layers(write_graph):
    """Twelve wide layers, whose work hides some copies and not all."""

    def write(**marks):
        inputs = {"x": ("bf16", [16384, 4096])} | {f"w{i}": ("bf16", [4096, 4096]) for i in range(12)}
        nodes = {}
        for i in range(12):
            nodes[f"z{i}"] = "mm", f"%h{i - 1}" if i else "%x", f"%w{i}"
            nodes[f"h{i}"] = "gelu", f"%z{i}"
        path = write_graph(inputs, nodes | {"y": ("sum", "%h11")}, outputs=["y"], differentiate=[*inputs])
        graph = json.loads(path.read_text())
        for node in graph["nodes"]:
            node |= marks.get(node["name"], {})
        path.write_text(json.dumps(graph))
        return path

    return write


@pytest.mark.parametrize("name", ["gpt2", "bert", "llama"])
def test_a_bundle_that_offloads_gives_the_same_bits(cutline, golden, tmp_path, name):
    graph, inputs = golden / f"{name}.json", golden / f"{name}.inputs.safetensors"
    marked = json.loads(graph.read_text())
    for node in marked["nodes"]:
        node |= {"offload": "must"} if node["op"].split(".")[0] in ("mm", "addmm") else {}
    (tmp_path / "marked.json").write_text(json.dumps(marked))
    cutline("compile", "marked.json", "-o", "offloading", "--target=cuda", "--no-rewrite", *LEANEST)
    actions = json.loads((tmp_path / "offloading/manifest.json").read_text())["program"]["forward"]
    assert "to_host" in {one["action"] for one in actions}
    cutline("run", "offloading", "--inputs", inputs, "--outputs=with")
    cutline("run", graph, "--target=cuda", "--no-rewrite", "--inputs", inputs, "--outputs=without")
    want = load_file(tmp_path / "without")
    for key, got in load_file(tmp_path / "with").items():
        np.testing.assert_array_equal(got, want[key])


def test_nothing_is_offloaded_by_default_on_a_cpu_or_with_room(cutline, layers):
    for options in (LEANEST[:2], (*LEANEST, "--target=cpu"), LEANEST[2:]):
        plan = cutline.json("partition", layers(), *options)
        assert (plan["offloaded"], plan["host_bytes"], plan["link"]) == ([], 0, [])


def test_both_budgets_hold_and_more_of_either_is_never_slower(cutline, layers):
    graph = layers()
    least = cutline.json("partition", graph, *LEANEST[:2])["peak_bytes"]
    most = cutline.json("partition", graph)["peak_bytes"]
    peaks, hosts = [least + (most - least) * i // 4 for i in range(5)], [0, 200 << 20, 2 << 30]
    plans = [
        [cutline.json("partition", graph, "--peak-memory", peak, "--host-memory", host) for peak in peaks]
        for host in hosts
    ]
    for host, row in zip(hosts, plans, strict=True):
        seconds = [plan["predicted_seconds"] for plan in row]
        assert seconds == sorted(seconds, reverse=True)
        for peak, plan, plain in zip(peaks, row, plans[0], strict=True):
            assert plan["peak_bytes"] <= peak
            assert plan["host_bytes"] <= host
            assert plan["predicted_seconds"] <= plain["predicted_seconds"]
            assert {*plan["offloaded"]} <= {*plan["saved"]}
    assert any(
        ours["predicted_seconds"] < plain["predicted_seconds"]
        and ours["recomputed_flops"] < plain["recomputed_flops"]
        for ours, plain in zip(plans[-1], plans[0], strict=True)
    )


def test_the_link_decides_between_offloading_and_recomputing(cutline, layers, examples, tmp_path):
    device = json.loads((examples.parents[1] / "passes/cost/devices/h100.json").read_text())
    budget = cutline.json("partition", layers())["peak_bytes"] // 2
    plans = []
    for speed in (1e9, 1e12):
        (tmp_path / "card.json").write_text(json.dumps(device | {"link_bytes_per_second": speed}))
        options = "--device=card.json", "--peak-memory", budget, "--host-memory=4GiB"
        plans.append(cutline.json("partition", layers(), *options))
    slow, fast = plans
    assert slow["recomputed_flops"] > 0 == slow["host_bytes"]
    assert fast["host_bytes"] > 0 == fast["recomputed_flops"]


def test_what_is_offloaded_does_not_count_as_saved(cutline, layers):
    graph = layers(**{f"z{i}": {"recompute": "never"} for i in range(12)})
    assert "no cut saves at most" in cutline.complaint("partition", graph, "--saved-bytes=1GiB", status=3)
    plan = cutline.json("partition", graph, "--saved-bytes=1GiB", "--host-memory=1GiB")
    assert plan["saved_bytes"] <= 1 << 30
    assert plan["saved_bytes"] + plan["host_bytes"] == sum(one["bytes"] for one in plan["saved_values"])


def test_marks(cutline, layers):
    graph = layers(z1={"offload": "prefer"}, z2={"offload": "must"})
    assert cutline.json("partition", graph, "--host-memory=1GiB")["offloaded"] == ["z1", "z2"]
    assert cutline.json("partition", graph, "--host-memory=128MiB")["offloaded"] == ["z2"]
    assert "offload=must take 134217728 bytes" in cutline.complaint("partition", graph, status=3)
    assert cutline.json("partition", graph, "--target=cpu")["offloaded"] == []
    assert "marked offload=must" in cutline("partition", graph, "--host-memory=1GiB", "--explain=z2").stdout
    both = layers(z1={"offload": "must", "recompute": "always"})
    assert "both to be offloaded and to be recomputed" in cutline.complaint("partition", both)


def test_reports_show_the_link(cutline, layers):
    plan = cutline.json("partition", layers(), *LEANEST)
    link = plan["link"]
    assert {one["name"] for one in link} == {*plan["offloaded"]} != set()
    assert all(a["end_seconds"] <= b["start_seconds"] for a, b in itertools.pairwise(link))
    assert sum(one["unhidden_seconds"] for one in link) == pytest.approx(plan["unhidden_seconds"])
    table = cutline("partition", layers(), *LEANEST).stdout
    for text in ("Offloaded:", "to the host", "to the card", "is not hidden", "host memory"):
        assert text in table
    explanation = cutline("partition", layers(), *LEANEST, "--explain", plan["offloaded"][0]).stdout
    assert "is offloaded" in explanation
    assert "predicted to travel to the host" in explanation


def test_a_dumped_schedule_reads_back(cutline, layers, tmp_path):
    cutline("partition", layers(z2={"offload": "must"}), *LEANEST, "--dump=stages")
    (path,) = (tmp_path / "stages").glob("*schedule*")
    assert "  copy %z2" in path.read_text()
    assert cutline("opt", path).stdout == path.read_text()


def test_a_bad_size_and_memory_that_cannot_be_pinned(cutline, golden):
    assert "host-memory" in cutline.complaint("partition", golden / "llama.json", "--host-memory=lots")
    cutline.environment["CUTLINE_GPUSIM_PINNED_MIB"] = "0"
    complaint = cutline.complaint("run", golden / "llama.json", "--target=cuda", *LEANEST, status=1)
    assert "of host memory for offloading" in complaint
