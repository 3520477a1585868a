"""Fast, exact inference for language models, with an interface shaped like vLLM's.

from tokenmill import LLM, SamplingParams

llm = LLM("HuggingFaceTB/SmolLM2-360M-Instruct", quantization="int8")
[result] = llm.generate("The capital of France is", SamplingParams(temperature=0))
print(result.outputs[0].text)
"""

from . import _native
from ._llm import LLM, TextPrompt, TokensPrompt
from ._outputs import (
    CompletionOutput,
    EmbeddingOutput,
    EmbeddingRequestOutput,
    Logprob,
    RequestOutput,
    ScoringOutput,
    ScoringRequestOutput,
    TranscriptionOutput,
    TranscriptionSegment,
)
from ._params import PoolingParams, SamplingParams, StructuredOutputsParams

__all__ = [
    "LLM",
    "CompletionOutput",
    "EmbeddingOutput",
    "EmbeddingRequestOutput",
    "Logprob",
    "PoolingParams",
    "RequestOutput",
    "SamplingParams",
    "ScoringOutput",
    "ScoringRequestOutput",
    "StructuredOutputsParams",
    "TextPrompt",
    "TokensPrompt",
    "TranscriptionOutput",
    "TranscriptionSegment",
    "__version__",
]
__version__: str = _native.version()
