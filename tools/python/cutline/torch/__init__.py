"""Cutline for PyTorch."""

from cutline.torch.exporter import export
from cutline.torch.job.ledger import ledger
from cutline.torch.partitioner import Partitioner
from cutline.torch.preparation import prepare

__all__ = ["Partitioner", "export", "ledger", "prepare"]
