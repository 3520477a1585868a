"""Has the model answer prompts, a batch at a time, and keeps the answers for a resumed run."""

import itertools
import json
import random
from collections.abc import Iterator
from typing import Any

import jinja2

from . import generators
from .console import DistillError, say
from .data import Data, Sample
from .models import LanguageModel
from .prompts import Conversation
from .run import Run, write_json

BATCH = 48
TIME_SHARE = 0.25
TEMPERATURE = 0.7
HELD_OUT = 24  # Answers, or a tenth of the prompts if that is fewer.
OWN_PROMPT_TOKENS = 96
MOST_EMPTY = 20  # Batches in a row without an answer, before giving up.


def encode_prompt(tokenizer: Any, prompt: Conversation) -> list[int]:
    """A model without a chat template continues the text."""
    if not tokenizer.chat_template:
        return list(
            tokenizer.encode("\n\n".join(turn["content"] for turn in prompt), verbose=False)
        )
    text = tokenizer.apply_chat_template(prompt, add_generation_prompt=True, tokenize=False)
    return list(tokenizer.encode(text, add_special_tokens=False, verbose=False))


def _user_opening(tokenizer: Any) -> list[int]:
    """After these tokens, a model writes what a user might."""
    mark = "\ue000"
    if tokenizer.chat_template:
        text = tokenizer.apply_chat_template([{"role": "user", "content": mark}], tokenize=False)
    else:
        text = tokenizer.bos_token or tokenizer.eos_token or "\n"
    return list(tokenizer.encode(text.partition(mark)[0].rstrip(" "), add_special_tokens=False))


class Answers:
    def __init__(self, run: Run, model: LanguageModel, prompts: list[Conversation] | None) -> None:
        self.run, self.model, self.options = run, model, run.options
        self.context = min(self.options.max_length, model.context)
        self.prompts = prompts and random.Random(self.options.seed).sample(prompts, len(prompts))
        self.wanted = min(self.options.samples or 1 << 40, len(prompts) if prompts else 1 << 40)
        self.held_out = max(1, min(HELD_OUT, self.wanted // 10))
        self.folder = run.work / "answers"
        self.batches: list[list[Sample]] = []
        while (path := self.folder / f"{len(self.batches)}.json").exists():
            try:
                self.batches.append([Sample(**each) for each in json.loads(path.read_bytes())])
            except (ValueError, TypeError):
                raise DistillError(f"{path} is damaged; choose another --output") from None

    def _filled(self) -> list[list[Sample]]:
        """The batches that have any answer. The first of them is held out."""
        return [batch for batch in self.batches if batch]

    def _spans(self) -> Iterator[range]:
        """The prompts of each batch, which follow from the batches before it."""
        start, holding = 0, True
        for index in itertools.count():
            stop = min(start + (self.held_out if holding else BATCH), self.wanted)
            if start == stop:
                return
            yield range(start, stop)
            start, holding = stop, holding and not self.batches[index]

    def _own_prompts(
        self, generate: generators.Generator, count: int, seed: int
    ) -> list[Conversation]:
        tokenizer = self.model.tokenizer
        opening = _user_opening(tokenizer)
        room = min(OWN_PROMPT_TOKENS, (self.context - self.options.answer_tokens) // 2)
        if room < 1 or len(opening) + room > self.context:
            return []
        written = generate([opening] * count, room, 1.0, seed)
        texts = [tokenizer.decode(each, skip_special_tokens=True).strip() for each in written]
        return [[{"role": "user", "content": text}] for text in dict.fromkeys(texts) if text]

    def _answer(self, generate: generators.Generator, span: range) -> list[Sample]:
        seed = random.Random(f"{self.options.seed} {span.start}").getrandbits(31)
        if self.prompts:
            asked = self.prompts[span.start : span.stop]
        else:
            asked = self._own_prompts(generate, len(span), seed)
        held_out = [each.tokens[: each.start] for batch in self._filled()[:1] for each in batch]
        usable, too_long = [], 0
        for prompt in asked:
            try:
                tokens = encode_prompt(self.model.tokenizer, prompt)
            except jinja2.TemplateError as error:
                say(f"Left out a prompt that the chat template refuses: {error}")
                continue
            if len(tokens) + self.options.answer_tokens > self.context:
                too_long += 1
            elif tokens not in held_out:
                usable.append(tokens)
        if too_long:
            say(f"Left out {too_long} of {len(asked)} prompts as too long: see --max-length")
        if not usable:
            return []
        # Held-out answers are greedy, as acceptance is reported for greedy decoding.
        temperature = TEMPERATURE if held_out else 0.0
        answers = generate(usable, self.options.answer_tokens, temperature, seed + BATCH)
        return [Sample(p + a, len(p)) for p, a in zip(usable, answers, strict=True) if len(a) > 1]

    def _generate(self) -> None:
        options, seconds = self.options, 60 * self.options.minutes * TIME_SHARE
        default = "engine" if self.model.device.type == "cpu" else "transformers"
        if (options.generator or default) == "engine":
            generate = generators.engine(options, self.context)
        else:
            generate = generators.with_transformers(self.model)
        say(f"Answering {'the' if self.prompts else 'its own'} prompts")
        stored = len(self.batches)
        for span in itertools.islice(self._spans(), stored, None):
            if len(self._filled()) > 1 and self.run.seconds() > seconds:
                break
            if len(self.batches) >= MOST_EMPTY and not any(self.batches[-MOST_EMPTY:]):
                break
            self.batches.append(self._answer(generate, span))
            if not self.batches[-1]:  # A run that never gets an answer leaves its folder free.
                continue
            self.run.save()
            self.folder.mkdir(exist_ok=True)
            for index, batch in enumerate(self.batches[stored:], stored):
                write_json(self.folder / f"{index}.json", list(map(vars, batch)), None)
            stored = len(self.batches)
            lengths = [len(s.tokens) - s.start for each in self.batches for s in each]
            minutes = self.run.seconds() / 60
            say(f"{minutes:5.1f} min  {len(lengths)} answers, {sum(lengths)} tokens")

    def data(self) -> Data:
        if self.wanted < 2:
            raise DistillError("at least two prompts are needed, as one is held out")
        if self.options.answer_tokens >= self.context:
            raise DistillError(
                f"--answer-tokens leaves no room in {self.context} tokens of context"
            )
        if not self.run.facts.get("answered"):
            self._generate()
        batches = self._filled()
        if len(batches) < 2:
            raise DistillError(
                "too few answers to train on: a prompt and --answer-tokens must fit in "
                f"{self.context} tokens, and the model must not end its answer at once"
            )
        self.run.save(answered=True)
        return Data([sample for batch in batches[1:] for sample in batch], batches[0])
