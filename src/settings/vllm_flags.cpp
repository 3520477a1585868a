#include <algorithm>

#include "base/error.h"
#include "base/log.h"
#include "settings/engine_flags.h"
#include "settings/names.h"

namespace tokenmill {
namespace {

enum class Verdict : uint8_t { ignored, refused };

struct VllmFlagGroup {
  Verdict verdict;
  std::string_view reason;
  /// Separated by spaces. "name" is a switch, "name=" takes a value and "name..." several. After
  /// the "=" come the values, separated by "|", that ask for what happens anyway and pass silently.
  std::string_view flags;
};

constexpr VllmFlagGroup kVllmFlagGroups[] = {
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

    {Verdict::refused, "it can only be 1; start several servers behind a router instead",
     "data-parallel-size,dp=1"},
    {Verdict::refused, "LoRA adapters are not supported; merge the adapter into the weights",
     "enable-lora lora-modules... max-loras= max-lora-rank= max-cpu-loras= lora-dtype= "
     "fully-sharded-loras"},
    {Verdict::refused, "TLS is not built in; end it at a gateway such as nginx",
     "ssl-keyfile= ssl-certfile= ssl-ca-certs= ssl-cert-reqs=0 enable-ssl-refresh"},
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

void add_vllm_flag(Flags& flags, std::string_view entry, const VllmFlagGroup& group) {
  const std::string_view names = entry.substr(0, entry.find_first_of("=."));
  const std::string name(names.substr(0, names.find(',')));
  if (flags.find(name) != nullptr) return;
  std::string_view form = entry.substr(names.size());
  if (form.empty()) form = "=false";
  const bool many = form == "...";
  const bool is_switch = form == "=true" || form == "=false";
  const auto neutral = split_list(many ? "" : form.substr(1), '|');

  Flag& flag = flags.add_custom(names, group.reason, [=, &group](const std::string& text) {
    std::string value = lowercase(trimmed(text));
    if (is_switch) value = parse_switch(text) ? "true" : "false";
    if (std::find(neutral.begin(), neutral.end(), value) != neutral.end()) return;
    if (group.verdict == Verdict::refused) fail<UsageError>("{}", group.reason);
    log_warning("--{} is ignored: {}", name, group.reason);
  });
  flag.foreign = true;
  if (many) flag.arity = Flag::Arity::many;
  if (is_switch) flag.arity = Flag::Arity::none;
}

}  // namespace

void add_vllm_flags(Flags& flags) {
  for (const VllmFlagGroup& group : kVllmFlagGroups) {
    for (const std::string& entry : split_list(group.flags, ' '))
      add_vllm_flag(flags, entry, group);
  }
}

}  // namespace tokenmill
