"""Any causal language model of transformers, seen as layers, final states and logits."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import torch
import transformers
from torch import Tensor, nn

from .console import DistillError

PROBE = range(1, 9)  # Tokens on which two ways to compute the same thing are compared.

Watcher = Callable[[int, Tensor, Tensor], Tensor | None]


def maker_of(config: Any) -> Any:
    if type(config) in transformers.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING:
        return transformers.AutoModelForImageTextToText
    return transformers.AutoModelForCausalLM


def agree(ours: Tensor, theirs: Tensor) -> bool:
    rounding = 1e-3 if theirs.dtype == torch.float32 else 3e-2
    return bool(
        (ours - theirs).float().square().sum() <= rounding**2 * theirs.float().square().sum()
    )


class LanguageModel:
    def __init__(self, module: Any, tokenizer: Any, stored: torch.dtype) -> None:
        self.module = module.eval().requires_grad_(False)
        self.tokenizer = tokenizer
        self.stored = stored
        self.config = module.config.get_text_config()
        self.device: torch.device = module.device
        self.embeddings: Tensor = module.get_input_embeddings().weight
        self.output: nn.Linear = module.get_output_embeddings()
        self.context: int = getattr(self.config, "max_position_embeddings", None) or 1 << 20
        self.logit_scale: float = getattr(self.config, "logit_scale", None) or 1
        self.logit_scale /= getattr(self.config, "logits_scaling", None) or 1
        stacks = [
            each
            for each in module.get_decoder().modules()
            if isinstance(each, nn.ModuleList) and len(each) == self.config.num_hidden_layers
        ]
        if not stacks:
            raise DistillError(f"cannot find the layers of a {self.config.model_type} model")
        self.layers: nn.ModuleList = stacks[0]
        expected = module(input_ids=self.batch(PROBE), use_cache=False).logits[0]
        if not agree(self.logits(self.final_states(PROBE)), expected):
            raise DistillError(f"cannot reproduce the logits of a {self.config.model_type} model")

    def batch(self, tokens: Sequence[int]) -> Tensor:
        return torch.tensor([list(tokens)], device=self.device)

    def final_states(self, tokens: Sequence[int]) -> Tensor:
        """What the output matrix reads, for each token."""
        states: Tensor = self.module.base_model(input_ids=self.batch(tokens), use_cache=False)[0]
        return states[0]

    def logits(self, states: Tensor, rows: Tensor | None = None) -> Tensor:
        """For all tokens, or for those whose `rows` of the output matrix are given."""
        states = states.to(self.output.weight.dtype)
        logits: Tensor = (self.output(states) if rows is None else states @ rows.T).float()
        if self.logit_scale != 1:
            logits = logits * self.logit_scale
        cap = getattr(self.config, "final_logit_softcapping", None)
        return cap * torch.tanh(logits / cap) if cap else logits

    @contextmanager
    def watching(self, watcher: Watcher) -> Iterator[None]:
        """Shows each layer's index, input and output. What is returned replaces the output."""
        indices = {layer: index for index, layer in enumerate(self.layers)}

        def hook(layer: nn.Module, args: Any, kwargs: Any, result: Any) -> Any:
            several = isinstance(result, tuple)
            before = args[0] if args else kwargs["hidden_states"]
            after = watcher(indices[layer], before, result[0] if several else result)
            return (after, *result[1:]) if several and after is not None else after

        with ExitStack() as hooks:
            for layer in self.layers:
                hooks.enter_context(layer.register_forward_hook(hook, with_kwargs=True))
            yield

    @torch.no_grad()
    def states(self, tokens: Sequence[int], layers: Sequence[int]) -> Tensor:
        """The inputs of these layers and then the final state, as [token, which, width]."""
        seen: list[Tensor] = []

        def keep(index: int, before: Tensor, _: Tensor) -> None:
            if index in layers:
                seen.append(before[0])

        with self.watching(keep):
            final = self.final_states(tokens)
        return torch.stack([*seen, final], dim=1)


def load(
    name: str,
    device: torch.device,
    dtype: torch.dtype = torch.float32,
    revision: str | None = None,
    trust_remote_code: bool = False,
) -> LanguageModel:
    if Path(name).is_file():
        raise DistillError(f"{name} is a file; distill needs a Hugging Face id or model folder")
    source: dict[str, Any] = {"revision": revision, "trust_remote_code": trust_remote_code}
    try:
        config = transformers.AutoConfig.from_pretrained(name, **source)
        tokenizer = transformers.AutoTokenizer.from_pretrained(name, **source)
        module, report = maker_of(config).from_pretrained(
            name, dtype=dtype, use_safetensors=True, output_loading_info=True, **source
        )
    except (OSError, ValueError, ImportError) as error:
        raise DistillError(f"cannot load {name}: {error}") from None
    if report["missing_keys"]:
        raise DistillError(f"{name} lacks weights, such as {min(report['missing_keys'])}")
    return LanguageModel(module.to(device), tokenizer, config.dtype or torch.float32)
