"""Cutline for PyTorch."""

from cutline.torch.exporter import export
from cutline.torch.job.ledger import ledger
from cutline.torch.partitioner import Partitioner

__all__ = ["Partitioner", "export", "ledger"]
