"""Trains a draft head on the target's own answers."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .acceptance import Acceptance
from .data import Data, Sample
from .eagle3 import Head, shape_for
from .features import Features
from .head_format import load_head, save_head
from .models import LanguageModel
from .run import Run
from .training import Trainer, divergence, mixed_precision

MOST_TOKENS = 32000
STEP_DECAY = 0.7  # A later guess counts only if the earlier ones were right.


def draft_vocabulary(samples: Sequence[Sample], size: int | None, vocabulary: int) -> Tensor:
    """The answers' commonest tokens, filled up with the lowest ids, which BPE merged first."""
    counts = Counter(token for sample in samples for token in sample.tokens[sample.start :])
    size = size or min(MOST_TOKENS, math.ceil(len(counts) / 256) * 256)
    ranked = sorted(range(vocabulary), key=lambda token: -counts[token])
    return torch.tensor(sorted(ranked[:size]))


def _typical_sizes(states: Tensor) -> Tensor:
    """Of each layer's state. The median, as a text's first token has a huge one."""
    return states.square().mean(-1).sqrt().median(0).values.clamp(min=1e-6)


def train_head(run: Run, target: LanguageModel, data: Data) -> dict[str, Any]:
    options, device = run.options, target.device
    vocabulary, width = target.embeddings.shape
    shape = shape_for(width, len(target.layers))
    features = Features(run, target, shape.layers)
    tokens = draft_vocabulary(data.training, options.draft_vocab, vocabulary).to(device)
    rows = target.output.weight[tokens]
    for sample in data.held_out:  # Now, so that training knows how much time is its own.
        features(sample)
    sizes = _typical_sizes(torch.cat([features(sample) for sample in data.training[:4]]))

    torch.manual_seed(options.seed)
    output = rows * sizes[-1] * target.logit_scale  # The target's, for states of size 1.
    head = Head(shape, target.embeddings.data, output, tokens).to(device)
    head.norm.weight.data.fill_(0.25)  # At 1, random guesses would be as sure as the target.

    def learn(sample: Sample) -> tuple[float, int]:
        states = features(sample)
        wanted = target.logits(states[sample.start : -1, -1], rows).log_softmax(-1)
        # The layers' states differ much in size, and would be learnt at as different rates.
        levelled = states[:, :-1] / sizes[:-1, None]
        with mixed_precision(device):
            steps = head(
                levelled, target.batch(sample.tokens)[0], sample.start, options.draft_tokens
            )
            losses = [divergence(logits, wanted[step:]) for step, logits in enumerate(steps)]
        torch.autograd.backward([loss * STEP_DECAY**step for step, loss in enumerate(losses)])
        return losses[0].item(), len(wanted)

    trainer = Trainer(run, head, lambda weight: (0.8 if weight.dim() > 1 else 4) / max(width, 256))
    position = trainer.train(data.training, learn, reserve=min(30, options.minutes))

    head.fc.weight.data /= sizes[:-1].repeat_interleave(width)
    save_head(head, options.output, target, options.model, options.draft_tokens)
    stored = load_head(options.output, device)
    acceptance = Acceptance([0] * options.draft_tokens)
    for sample in data.held_out:
        acceptance.replay(stored, features(sample)[:, :-1], sample)
    features.remove()
    shares = ", ".join(f"{share:.1%}" for share in acceptance.by_position())
    print(
        f"On {len(data.held_out)} held-out answers, greedy: {acceptance.tokens_a_step():.2f} "
        f"tokens a step; accepted by position: {shares}"
    )
    return {
        "training": vars(position),
        "drafts": acceptance.drafts,
        "accepted_by_position": acceptance.by_position(),
        "tokens_a_step": acceptance.tokens_a_step(),
    }
