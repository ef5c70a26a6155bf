"""cutline opt: the text form reads back, and passes run on it."""

import json

import pytest

SQUARE = """graph square
  input %x: f32[8, 3]
  %xx: f32[8, 3] = mul(%x, %x)
  %2: f32[8, 1] = reduce(%xx) combine=sum dims=[1]
  output y = %2
  differentiate %x
"""


def stages(cutline, graph, *options):
    cutline("partition", graph, "--dump", "stages", *options)
    return {file.stem.partition("-")[2]: file for file in sorted((cutline.directory / "stages").iterdir())}


@pytest.mark.parametrize("name", ["bert", "llama", "linear_ce_shifted"])
def test_every_stage_survives(cutline, golden, name):
    files = stages(cutline, golden / f"{name}.json", "--peak-memory", "min")
    assert {"lower", "simplify", "legalize", "schedule"} <= files.keys()
    for file in files.values():
        assert cutline("opt", file).stdout == file.read_text()


def test_passes_on_text_give_the_pipelines_stages(cutline, examples):
    files = stages(cutline, examples / "mlp.json")
    names = [*files]
    for count in range(2, len(names) + 1):
        result = cutline("opt", files["lower"], "--passes", ",".join(names[1:count])).stdout
        assert result == files[names[count - 1]].read_text()


def test_any_name_stays_text(cutline, write_graph):
    names = ["7", 'a "b"\n// c', "é%x~1", "-", "graph"]
    nodes = {name: ("sin", f"%{before}") for before, name in zip(["x", *names], names, strict=False)}
    file = stages(cutline, write_graph({"x": ("f32", [2])}, nodes, outputs=names))["schedule"]
    assert cutline("opt", file).stdout == file.read_text()
    assert f'%{json.dumps(names[1])}: f32[2] = sin(%"7")' in file.read_text()


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_text_as_people_save_it(cutline, tmp_path, encoding):
    typed = "// note\n\n" + SQUARE.replace("  ", "\t").replace("]\n", ",]  // note\n").rstrip()
    (tmp_path / "g.ir").write_text(typed, encoding=encoding, newline="\r\n")
    assert cutline("opt", "g.ir").stdout == SQUARE


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("mul", "mull", "line 3: unknown op 'mull'; did you mean 'mul'?"),
        ("%x, %x", "%x, %z", "line 3: %'z' is not defined above"),
        ("%xx:", "%x:", "line 3: %'x' is defined twice"),
        ("dims=[1]", "dim=[1]", "line 4: unknown attribute 'dim'"),
        ("dims=[1]", "dims=[0]", "line 4: the reduced shape is wrong"),
        ("dims=[1]", "dims=[1", "line 4: expected ',', not the end of the line"),
        ("%x: f32[8", "%x: f32[-8", "line 2: a shape has"),
        ("differentiate %x", "differentiate %xx", "only inputs can be differentiated"),
        ("graph square\n", "", "line 1: the text must start with 'graph'"),
        (SQUARE, '{"format": "cutline-graph"}', "this is JSON"),
        (SQUARE, "", "no line that starts with 'graph'"),
    ],
)
def test_a_fault_is_named_with_its_line(cutline, old, new, message):
    assert message in cutline.complaint("opt", "-", input=SQUARE.replace(old, new))


def test_an_unknown_pass_lists_the_passes(cutline):
    assert "the passes are differentiate, simplify" in cutline.complaint(
        "opt", "-", "--passes", "fuse", input=SQUARE
    )
