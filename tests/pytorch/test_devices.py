"""Which device a graph is planned for."""

import pytest
import torch
from cutline.torch import Partitioner
from cutline.torch.backend.settings import Settings


@pytest.fixture
def two_cards(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)


@pytest.fixture(autouse=True)
def full_precision_afterwards():
    yield
    torch.set_float32_matmul_precision("highest")


def planned_for(place, **options):
    return Settings.from_options(options).cut_for(torch.device(place))["device"]


def test_it_is_the_card_that_holds_the_tensors(two_cards):
    assert planned_for("cuda:1") == "cuda:1"
    assert planned_for("cuda:1", device="a100") == "a100"
    assert planned_for("cuda:2") == "h100"
    assert planned_for("cpu") == "cpu"


@pytest.mark.parametrize(
    "switch_on",
    [
        lambda: torch.set_float32_matmul_precision("high"),
        lambda: setattr(torch.backends.cuda.matmul, "allow_tf32", True),
        lambda: setattr(torch.backends.cuda.matmul, "fp32_precision", "tf32"),
    ],
)
def test_tf32_follows_each_of_pytorchs_switches(two_cards, switch_on):
    key = Partitioner().uuid()
    switch_on()
    assert planned_for("cuda:0") == "cuda:0+tf32"
    assert planned_for("cuda:0", device="a100") == planned_for("cuda:0", device="a100+tf32") == "a100+tf32"
    assert planned_for("cpu") == "cpu"
    assert Partitioner().uuid() != key
