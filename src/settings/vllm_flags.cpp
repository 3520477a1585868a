#include "settings/foreign_flags.h"

namespace tokenmill {
namespace {

constexpr ForeignFlags kVllmFlags[] = {
    {Verdict::ignored, "weights keep their stored precision; see --quantization", "dtype=auto"},
    {Verdict::ignored, "it concerns GPU memory; see --kv-cache-memory-bytes",
     "swap-space= cpu-offload-gb= num-gpu-blocks-override= enable-sleep-mode"},
    {Verdict::ignored, "drafters are set with --speculative-config, and change no answer",
     "speculative-model= num-speculative-tokens= ngram-prompt-lookup-max= "
     "ngram-prompt-lookup-min="},
    {Verdict::ignored, "it tunes a part of vLLM that has no counterpart",
     "compilation-config= max-seq-len-to-capture= cuda-graph-sizes... "
     "cudagraph-capture-sizes... max-cudagraph-capture-size= attention-backend= "
     "disable-custom-all-reduce disable-cascade-attn distributed-executor-backend= "
     "max-parallel-loading-workers= ray-workers-use-nsight async-scheduling num-scheduler-steps= "
     "disable-async-output-proc disable-frontend-multiprocessing api-server-count= "
     "tokenizer-pool-size= use-v2-block-manager block-size=16 prefix-caching-hash-algo= "
     "preemption-mode=recompute calculate-kv-scales safetensors-load-strategy= use-tqdm-on-load "
     "model-impl=auto enable-expert-parallel guided-decoding-backend= structured-outputs-config= "
     "stream-interval=1"},
    {Verdict::ignored, "prefill is always chunked; see --inter-token-budget-ms",
     "enable-chunked-prefill=true max-num-partial-prefills= max-long-partial-prefills= "
     "long-prefill-token-threshold="},
    {Verdict::ignored, "requests always run by priority, and fairly between keys",
     "scheduling-policy=priority"},
    {Verdict::ignored, "the syntax of tool calls and reasoning is read from the chat template",
     "enable-auto-tool-choice=true tool-call-parser= reasoning-parser= enable-reasoning=true"},
    {Verdict::ignored, "code that comes with a model is never run", "trust-remote-code"},
    {Verdict::ignored, "give each request its own seed", "seed="},
    {Verdict::ignored, "a vision encoder is loaded by the first image, and its results are cached",
     "disable-mm-preprocessor-cache language-model-only"},
    {Verdict::ignored, "no request may name a local file", "allowed-local-media-path="},
    {Verdict::ignored, "this command takes no images",
     "limit-mm-per-prompt= allowed-media-domains..."},
    {Verdict::ignored, "set HF_HUB_CACHE to choose where models are kept", "download-dir="},
    {Verdict::ignored, "logging and metrics are set up differently; see --log-level",
     "disable-log-requests enable-log-requests enable-log-outputs disable-log-stats max-log-len= "
     "uvicorn-log-level= disable-uvicorn-access-log otlp-traces-endpoint= "
     "collect-detailed-traces... show-hidden-metrics-for-version= enable-server-load-tracking"},
    {Verdict::ignored, "the server needs no such setting",
     "disable-fastapi-docs enable-request-id-headers enable-prompt-tokens-details root-path= "
     "max-logprobs=20"},
    {Verdict::ignored, "any number of adapters share a batch; see --lora-memory-bytes",
     "enable-lora=true max-loras= max-lora-rank= max-cpu-loras= lora-dtype=auto|float16 "
     "fully-sharded-loras"},
    {Verdict::ignored, "this command opens no port",
     "ssl-keyfile= ssl-certfile= ssl-ca-certs= ssl-cert-reqs=0 ssl-ciphers= enable-ssl-refresh"},

    {Verdict::refused, "it can only be 1; start several servers behind a router instead",
     "data-parallel-size,dp=1"},
    {Verdict::refused, "this command takes no adapters; serve does", "lora-modules..."},
    {Verdict::refused, "the server has no such setting, and ignoring it could expose the server",
     "middleware... uds= allowed-origins= allowed-methods= allowed-headers= allow-credentials"},
    {Verdict::refused, "Python plug-ins cannot run here",
     "logits-processors... logits-processor-pattern= tool-parser-plugin= worker-cls=auto"},
    {Verdict::refused, "the model's own files are used; edit a copy of its folder instead",
     "hf-overrides={} hf-config-path= rope-scaling={} rope-theta= disable-sliding-window "
     "tokenizer= tokenizer-revision= tokenizer-mode=auto|slow|hf skip-tokenizer-init "
     "config-format=auto|hf generation-config=auto"},
    {Verdict::refused, "a model's own files decide its task, its inputs and its pooling",
     "task=auto|generate|embed|embedding|score|transcription runner=auto|generate|pooling "
     "convert=auto|none pooler-config={} override-pooler-config={} enable-prompt-embeds"},
    {Verdict::refused, "it would change the replies, and is not supported",
     "logprobs-mode=raw_logprobs return-tokens-as-token-ids response-role=assistant "
     "chat-template-content-format=auto|string "
     "override-generation-config={} enable-force-include-usage kv-transfer-config="},
    {Verdict::refused, "set HF_TOKEN instead", "hf-token="},
};

}  // namespace

void add_vllm_flags(Flags& flags) {
  add_foreign_flags(flags, kVllmFlags);
}

}  // namespace tokenmill
