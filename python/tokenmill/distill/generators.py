"""Two ways to continue prompts: the engine, and transformers for a GPU or a model that it lacks."""

from collections.abc import Callable, Sequence

import torch

from .. import LLM, SamplingParams, TokensPrompt
from .console import DistillError
from .models import LanguageModel
from .options import Options

TOP_P = 0.95

Generator = Callable[[Sequence[list[int]], int, float, int], list[list[int]]]
"""From prompts, most new tokens, temperature and seed, to the new tokens, end tokens included."""


def engine(options: Options, context: int) -> Generator:
    try:
        llm = LLM(
            options.model,
            revision=options.revision,
            quantization="int8",
            threads=options.threads,
            max_model_len=context,
            speculation=False,  # It does not pay in a full batch.
            log_level="warning",
        )
    except (ValueError, RuntimeError) as error:
        raise DistillError(
            f"{error}\nTo answer without the engine: --generator transformers"
        ) from None

    def generate(
        prompts: Sequence[list[int]], tokens: int, temperature: float, seed: int
    ) -> list[list[int]]:
        params = [
            SamplingParams(max_tokens=tokens, temperature=temperature, top_p=TOP_P, seed=seed + i)
            for i in range(len(prompts))
        ]
        results = llm.generate([TokensPrompt(prompt_token_ids=each) for each in prompts], params)
        return [list(result.outputs[0].token_ids) for result in results]

    return generate


def with_transformers(model: LanguageModel) -> Generator:
    stated = model.module.generation_config.eos_token_id
    ends = {*(stated if isinstance(stated, list) else [stated]), model.tokenizer.eos_token_id}
    ends.discard(None)

    def generate(
        prompts: Sequence[list[int]], tokens: int, temperature: float, seed: int
    ) -> list[list[int]]:
        torch.manual_seed(seed)
        width = max(map(len, prompts))
        padded = [[-1] * (width - len(each)) + each for each in prompts]
        batch = torch.tensor(padded, device=model.device)
        sampling = {"temperature": temperature, "top_p": TOP_P, "top_k": 0} if temperature else {}
        rows = model.module.generate(
            input_ids=batch.clamp(min=0),
            attention_mask=(batch >= 0).long(),
            max_new_tokens=tokens,
            do_sample=temperature > 0,
            repetition_penalty=1.0,
            eos_token_id=sorted(ends) or None,
            pad_token_id=0,
            **sampling,
        )[:, width:].tolist()
        return [row[: next((i + 1 for i, t in enumerate(row) if t in ends), None)] for row in rows]

    return generate
