"""The EAGLE-3 draft head, with the weights' names of the `speculators` format.

Row i joins the target's states at token i with token i + 1, and guesses token i + 2. Each further
step of a draft feeds the row's own output back, with the next token.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor, nn

EPSILON = 1e-6
ROPE_THETA = 10000.0


@dataclass(frozen=True)
class Shape:
    width: int
    heads: int
    kv_heads: int
    head_dim: int
    inner: int
    layers: tuple[int, ...]
    """The target's layers whose inputs the head reads."""


def shape_for(width: int, depth: int) -> Shape:
    """The head's own layer is a Llama layer, whatever the target's are."""
    head_dim = math.gcd(width, 128 if width >= 2048 else 64)
    heads = width // head_dim
    group = next(size for size in (4, 3, 2, 1) if heads % size == 0)
    layers = (2, depth // 2, depth - 3) if depth >= 7 else (0, depth // 2, depth - 1)
    return Shape(width, heads, heads // group, head_dim, math.ceil(width / 96) * 256, layers)


def _rotate(vectors: Tensor, first: int) -> Tensor:
    """RoPE on [..., row, dimension], for rows at positions from `first`."""
    rows, half = vectors.shape[-2], vectors.shape[-1] // 2
    speeds = ROPE_THETA ** -(torch.arange(half, device=vectors.device) / half)
    angles = torch.arange(first, first + rows, device=vectors.device)[:, None] * speeds
    low, high, cos, sin = vectors[..., :half], vectors[..., half:], angles.cos(), angles.sin()
    return torch.cat([low * cos - high * sin, high * cos + low * sin], -1)


def _linear(inputs: int, outputs: int) -> nn.Linear:
    return nn.Linear(inputs, outputs, bias=False)


class Attention(nn.Module):
    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.shape = shape
        self.q_proj = _linear(2 * shape.width, shape.heads * shape.head_dim)
        self.k_proj = _linear(2 * shape.width, shape.kv_heads * shape.head_dim)
        self.v_proj = _linear(2 * shape.width, shape.kv_heads * shape.head_dim)
        self.o_proj = _linear(shape.heads * shape.head_dim, shape.width)

    def _split(self, rows: Tensor) -> Tensor:
        """As [key head, head in its group, row, dimension]."""
        return rows.view(len(rows), self.shape.kv_heads, -1, self.shape.head_dim).permute(
            1, 2, 0, 3
        )

    def forward(self, rows: Tensor, first: int, steps: list[tuple[Tensor, Tensor]]) -> Tensor:
        """Adds this step's keys and values to `steps`, and attends for the rows from `first`.

        The first step is given all rows, and a later one only those. A row sees the first step's
        rows up to itself, and of later steps only its own: the draft that began there.
        """
        position = first + len(steps)
        keys = _rotate(self._split(self.k_proj(rows)), position if steps else 0)
        steps.append((keys, self._split(self.v_proj(rows))))
        if len(steps) == 1:
            rows = rows[first:]
        queries = _rotate(self._split(self.q_proj(rows)), position) / self.shape.head_dim**0.5
        (keys, values), count = steps[0], len(rows)
        length = keys.shape[-2]
        ahead = torch.ones(count, length, dtype=torch.bool, device=rows.device).triu(first + 1)
        scores = [(queries @ keys.mT).masked_fill(ahead, -math.inf)]
        scores += [(queries * own[..., :count, :]).sum(-1, keepdim=True) for own, _ in steps[1:]]
        shares = torch.cat(scores, -1).softmax(-1)
        mixed = shares[..., :length] @ values
        for index, (_, own) in enumerate(steps[1:]):
            mixed = mixed + shares[..., length + index, None] * own[..., :count, :]
        result: Tensor = self.o_proj(mixed.permute(2, 0, 1, 3).flatten(1))
        return result


class Mlp(nn.Module):
    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.gate_proj = _linear(shape.width, shape.inner)
        self.up_proj = _linear(shape.width, shape.inner)
        self.down_proj = _linear(shape.inner, shape.width)

    def forward(self, rows: Tensor) -> Tensor:
        result: Tensor = self.down_proj(
            nn.functional.silu(self.gate_proj(rows)) * self.up_proj(rows)
        )
        return result


class Layer(nn.Module):
    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.input_layernorm = nn.RMSNorm(shape.width, EPSILON)
        self.hidden_norm = nn.RMSNorm(shape.width, EPSILON)
        self.self_attn = Attention(shape)
        self.post_attention_layernorm = nn.RMSNorm(shape.width, EPSILON)
        self.mlp = Mlp(shape)

    def forward(
        self, embedded: Tensor, hidden: Tensor, first: int, steps: list[tuple[Tensor, Tensor]]
    ) -> Tensor:
        hidden = self.hidden_norm(hidden.float())
        joined = torch.cat([self.input_layernorm(embedded.float()), hidden], -1)
        attended = self.self_attn(joined, first, steps)
        hidden = hidden[-len(attended) :] + attended
        result: Tensor = hidden + self.mlp(self.post_attention_layernorm(hidden))
        return result


class Head(nn.Module):
    def __init__(self, shape: Shape, embeddings: Tensor, output: Tensor, tokens: Tensor) -> None:
        """`output` has a row for each of the `tokens` that can be guessed. Neither table trains."""
        super().__init__()
        self.shape, self.tokens = shape, tokens
        self.embed_tokens = nn.Embedding(len(embeddings), shape.width, device="meta")
        self.embed_tokens.weight = nn.Parameter(embeddings, requires_grad=False)
        self.fc = _linear(len(shape.layers) * shape.width, shape.width)
        self.layers = nn.ModuleList([Layer(shape)])
        self.norm = nn.RMSNorm(shape.width, EPSILON)
        self.lm_head = _linear(shape.width, len(tokens))
        self.lm_head.weight = nn.Parameter(output.float(), requires_grad=False)

    def forward(self, states: Tensor, tokens: Tensor, start: int, length: int) -> Iterator[Tensor]:
        """Logits for each step of the drafts that follow `tokens[start]` and every later token.

        Row r of step k guesses `tokens[start + 1 + r + k]`, given that all before it were right.
        """
        hidden = self.fc(states[:-2].flatten(1))
        steps: list[tuple[Tensor, Tensor]] = []
        for step in range(min(length, len(tokens) - start - 1)):
            given = tokens[start + step if step else 1 : -1]
            hidden = self.layers[0](
                self.embed_tokens(given), hidden[: len(given)], start - 1, steps
            )
            yield self.lm_head(self.norm(hidden))
