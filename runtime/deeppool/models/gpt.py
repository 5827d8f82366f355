"""A GPT (Radford and others, 2019) that reads bytes, so that it needs no tokenizer."""

from __future__ import annotations

import torch
from torch import Tensor, nn

from deeppool.catalog import GPTS

BYTES = 256


class GPT(nn.Module):
    later: Tensor

    def __init__(self, name: str, context: int | None = None) -> None:
        super().__init__()
        blocks, width, heads, usual_context = GPTS[name]
        self.context = context or usual_context
        self.tokens, self.places = nn.Embedding(BYTES, width), nn.Embedding(self.context, width)
        # Without dropout, whose masks inside attention would depend on the plan.
        block = nn.TransformerEncoderLayer(
            width, heads, 4 * width, 0.0, "gelu", batch_first=True, norm_first=True
        )
        self.blocks = nn.TransformerEncoder(
            block, blocks, nn.LayerNorm(width), enable_nested_tensor=False
        )
        self.head = nn.Linear(width, BYTES, bias=False)
        self.head.weight = self.tokens.weight
        later = nn.Transformer.generate_square_subsequent_mask(self.context)
        self.register_buffer("later", later, persistent=False)
        # The blocks are copies of one, and would otherwise all start alike.
        for weight in self.parameters():
            if weight.dim() > 1:
                nn.init.normal_(weight, std=0.02)

    def forward(self, tokens: Tensor) -> Tensor:
        """Scores the byte that follows each one, as (sample, place, byte)."""
        length = tokens.size(1)
        features = self.tokens(tokens) + self.places(torch.arange(length, device=tokens.device))
        features = self.blocks(features, self.later[:length, :length], is_causal=True)
        scores: Tensor = self.head(features)
        return scores
