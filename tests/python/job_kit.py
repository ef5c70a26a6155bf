"""A language model in few lines, which returns what a Hugging Face model does."""

from pathlib import Path

import torch
import torch.nn.functional as F
from torch import nn

HERE = Path(__file__).parent


class Block(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.norm, self.mix = nn.RMSNorm(width), nn.Linear(width, 3 * width, bias=False)
        self.mlp = nn.Sequential(
            nn.RMSNorm(width), nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        )

    def forward(self, x):
        q, k, v = self.mix(self.norm(x)).unflatten(-1, (3, -1, 32)).permute(2, 0, 3, 1, 4)
        x = x + F.scaled_dot_product_attention(q, k, v, is_causal=True).transpose(1, 2).flatten(2)
        return x + self.mlp(x)


class LanguageModel(nn.Module):
    def __init__(self, layers=2, width=32, vocabulary=2048, tied=True, cap=None, bias=False):
        super().__init__()
        self.embedding, self.cap = nn.Embedding(vocabulary, width), cap
        self.blocks = nn.ModuleList(Block(width) for _ in range(layers))
        self.lm_head = nn.Linear(width, vocabulary, bias=bias)
        if tied:
            self.embedding.weight = self.lm_head.weight

    def forward(self, tokens):
        hidden = self.embedding(tokens)
        for block in self.blocks:
            hidden = block(hidden)
        logits = self.lm_head(hidden)
        if self.cap:
            logits = torch.tanh(logits / self.cap) * self.cap
        loss = F.cross_entropy(logits.float().flatten(0, 1), tokens.roll(-1, 1).flatten())
        return loss, logits, hidden
