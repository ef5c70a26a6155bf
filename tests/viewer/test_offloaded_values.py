"""What the page and the drawings show of a plan that offloads."""

import json
from xml.etree import ElementTree

import pytest
from test_drawings import SVG, through_graphviz
from test_drawings import texts as drawn_texts
from test_page import check_shows, figures, figures_of, keys, numbers, offered_options, texts

LEANEST = ("--peak-memory", "min", "--host-memory", "1GiB")


def prepared(step):
    step.plan, step.report = step.partition(*LEANEST), step.view(*LEANEST)
    assert step.plan["offloaded"]
    return step


@pytest.fixture(scope="module")
def layers(step_of):
    """Twelve wide layers, whose work hides some copies and not all."""
    inputs = [{"name": "h0", "dtype": "bf16", "shape": [16384, 4096]}]
    nodes = []
    for i in range(1, 13):
        inputs.append({"name": f"w{i}", "dtype": "bf16", "shape": [4096, 4096]})
        nodes.append({"name": f"z{i}", "op": "mm", "args": [f"%h{i - 1}", f"%w{i}"]})
        nodes.append({"name": f"h{i}", "op": "gelu", "args": [f"%z{i}"]})
    nodes.append({"name": "y", "op": "sum", "args": ["%h12"]})
    names = [one["name"] for one in inputs]
    return prepared(step_of({"inputs": inputs, "nodes": nodes, "outputs": ["y"], "differentiate": names}))


@pytest.fixture(scope="module")
def llama(step_of):
    return prepared(step_of("llama"))


@pytest.fixture(params=["layers", "llama"])
def step(request):
    return request.getfixturevalue(request.param)


def spans(page, selector):
    script = "(all) => all.map((bar) => bar.getBBox()).map(({x, width}) => [x, x + width])"
    return page.eval_on_selector_all(selector, script)


def test_the_summary_and_the_table_give_what_is_offloaded(step, open_report):
    page, plan = open_report(step.report), step.plan
    check_shows(page, plan)
    assert numbers(page, "#host, #stalled") == [plan["host_bytes"], plan["unhidden_seconds"]]
    assert numbers(page, "#difference [data-figure=host] data") == [plan["host_bytes"], 0]
    assert keys(page, "#offloaded-here .memory") == plan["offloaded"]
    assert keys(page, "#tensor-table tr:has(.flag.offloaded)") == plan["offloaded"]
    page.fill("#tensor-search", "offloaded")
    assert keys(page, "#tensor-table tbody tr") == plan["offloaded"]
    for legend in "#graph-legend", "#timeline-legend":
        assert "offloaded" in page.text_content(legend)


def test_memory_leaves_out_what_is_on_the_host(step, open_report):
    page, plan = open_report(step.report), step.plan
    # In one call, since there are hundreds of moments.
    moments = page.evaluate("""() => scheduleOf(state.plan).tasks.map(({index, backward}) => {
        update({moment: index});
        const total = (query) => sum([...document.querySelectorAll(query)], (data) => Number(data.value));
        return {backward, live: total("#live"), listed: total("#alive data"), absent: total("#absent")};
    })""")
    assert all(moment["listed"] == moment["live"] for moment in moments)
    for backward, peak in (False, "forward_peak_bytes"), (True, "backward_peak_bytes"):
        assert max(moment["live"] for moment in moments if moment["backward"] == backward) == plan[peak]
    assert 0 < max(moment["absent"] for moment in moments) <= plan["host_bytes"]
    assert moments[0]["absent"] == moments[-1]["absent"] == 0


def test_the_lane_has_each_copy_and_each_wait(step, open_report):
    page, link = open_report(step.report), step.plan["link"]
    assert keys(page, "#link .to-host") == [copy["name"] for copy in link if copy["to"] == "host"]
    assert keys(page, "#link .to-card") == [copy["name"] for copy in link if copy["to"] == "device"]
    late = [copy["unhidden_seconds"] > 0 for copy in link]
    assert ["the card waits" in title for title in texts(page, "#link rect:not(.wait) title")] == late
    assert page.locator("#link .wait").count() == sum(late)
    starts = [start for start, _ in spans(page, "#link rect:not(.wait)")]
    assert starts == pytest.approx(sorted(starts), abs=0.1)
    ((turn, _),) = spans(page, "#timeline .turn")
    assert min(start for start, _ in spans(page, "#link .to-card")) >= turn - 0.1


def test_a_bar_selects_its_tensor(layers, open_report):
    page = open_report(layers.report)
    name = layers.plan["link"][0]["name"]
    page.locator("#link .to-host").first.click()
    assert page.text_content("#selection h2") == name
    reason = layers.partition(*LEANEST, "--explain", name)["explanation"]["reason"]
    assert page.text_content("#selection p") == f"offloaded. {reason}"
    assert set(keys(page, "#link .selected")) == set(keys(page, "#tensor-table .selected")) == {name}
    assert texts(page, "#canvas .box.offloaded.selected > title") == [f"offloaded: {name}"]


def test_the_kernel_above_a_wait_names_what_it_waits_for(layers, open_report):
    page = open_report(layers.report)
    name = keys(page, "#link .wait")[-1]
    start, end = spans(page, "#link .wait")[-1]
    page.click("#timeline", position={"x": (start + end) / 2, "y": 100})
    assert name in texts(page, "#selection dt:text-is('Waits') + dd .link")


def test_the_trade_off_offers_plans_with_and_without_offloading(layers, open_report):
    page = open_report(layers.report)
    frontier = layers.partition("--frontier", *LEANEST[2:])["frontier"]
    offloading = [plan for plan in frontier if plan["host_bytes"] > 0]
    assert page.locator("#curve .frontier.offloads").count() == len(offloading) > 1
    page.locator("#curve .frontier.offloads").last.dispatch_event("click")
    assert figures(page) == figures_of(offloading[-1])
    check_shows(page, layers.partition(*offered_options(page)))
    assert f'"host_memory": {1 << 30}' in page.text_content("#python")
    assert page.is_visible("#link")

    page.fill("#fit", "1 TB")
    page.keyboard.press("Enter")
    assert figures(page) == figures_of(layers.partition())
    assert not page.is_visible("#link")


def test_a_page_with_nothing_offloaded_does_not_speak_of_it(step_of, open_report):
    page = open_report(step_of("mlp_block").view())
    shown = page.inner_text("body").lower()
    assert "saved for backward" in shown
    assert not [word for word in ("offload", "host", "link") if word in shown]


def test_drawings_tell_offloaded_from_saved(layers):
    plan = layers.plan
    wanted = {f"{'offloaded' if name in plan['offloaded'] else 'saved'}: {name}" for name in plan["saved"]}
    drawn = ElementTree.parse(layers.view(*LEANEST, suffix=".svg")).getroot()
    for root, tag in (drawn, "title"), (through_graphviz(layers.view(*LEANEST, suffix=".dot")), "text"):
        assert {
            text for text in drawn_texts(root, tag) if text.startswith(("saved: ", "offloaded: "))
        } == wanted
        assert any(text.endswith("host memory") for text in drawn_texts(root, "text"))
    pills = [group for group in drawn.iter(SVG + "g") if group.get("class") == "box offloaded"]
    assert {pill[0].text for pill in pills} == {f"offloaded: {name}" for name in plan["offloaded"]}


@pytest.mark.parametrize("model", ["traffic", "pytorch"])
def test_marked_values_are_offloaded_and_their_names_stay_text(
    step_of, hostile, hostile_names, open_report, model
):
    graph = json.loads(hostile.path.read_text())
    for node in graph["nodes"][:-1]:
        node["offload"] = "must"
    page = open_report(step_of(graph).view("--model", model, *LEANEST[2:]))
    titles = texts(page, "#link .to-host title")
    assert sorted(title.rpartition(", 16.4 kB")[0] for title in titles) == sorted(hostile_names)
    assert {f"offloaded: {name}" for name in hostile_names} <= set(texts(page, "#canvas title"))
    assert page.locator("img").count() == 0
    assert page.locator("#curve .point.pytorch").count() == 1
