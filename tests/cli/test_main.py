import re
from pathlib import Path

import pytest


def test_version(cutline):
    assert re.fullmatch(r"cutline \d+\.\d+\.\d+\n", cutline("--version").stdout)


def test_each_command_has_an_example(cutline):
    commands = re.findall(r"^  (\w+)", cutline("--help").stdout.partition("Subcommands:")[2], re.MULTILINE)
    assert {"partition", "compile", "run"} <= set(commands)
    for command in commands:
        assert f"cutline {command} " in cutline(command, "--help").stdout.partition("Example")[2]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "Usage"),
        (["rnu"], "there is no command 'rnu'"),
        (["run"], "GRAPH is required"),
        (["run", "absent.json"], "absent.json"),
    ],
)
def test_wrong_usage(cutline, arguments, message):
    assert message in cutline.complaint(*arguments)


def test_malformed_graph(cutline, square):
    square.write_text(square.read_text()[:-20])
    assert "step.json: line 1" in cutline.complaint("run", square)


def test_lost_output_is_a_failure(cutline, square):
    with Path("/dev/full").open("w") as full:
        assert "standard output" in cutline.complaint("run", square, "--json", stdout=full, status=1)


def test_totals_that_would_overflow_are_refused(cutline, write_graph):
    inputs = {"x": ("f64", [2**22, 2**22])}
    product = write_graph(inputs, {"y": ("mm", "%x", "%x")}, outputs=["y"])
    assert "the limit is 2^61" in cutline.complaint("partition", product)
    chain = {f"v{i + 1}": ("neg", f"%v{i}" if i else "%x") for i in range(600)}
    assert "the limit is 2^56" in cutline.complaint("partition", write_graph(inputs, chain, outputs=["v600"]))
