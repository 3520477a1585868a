#include <algorithm>

#include "settings/foreign_flags.h"
#include "settings/names.h"

namespace tokenmill {
namespace {

constexpr Synonym kSynonyms[] = {
    {"-m -hf -hfr --hf-repo", "model"},
    {"-c --ctx-size", "max-model-len", "0"},
    {"-t", "threads", "-1"},
    {"-np --parallel", "max-num-seqs", "-1"},
    {"-n --predict --n-predict", "max-tokens", "-1"},
    {"-a --alias", "served-model-name"},
    {"-sys --system-prompt", "system"},
    {"--temp", "temperature"},
    {"--chat-template-file", "chat-template"},
    {"--chat-template-kwargs", "default-chat-template-kwargs"},
    {"--ssl-cert-file", "ssl-certfile"},
    {"--ssl-key-file", "ssl-keyfile"},
    {"-s", "seed", "-1"},

    {"-ngl --gpu-layers", "n-gpu-layers"},
    {"-ncmoe", "n-cpu-moe"},
    {"-cmoe", "cpu-moe"},
    {"-ot", "override-tensor"},
    {"-sm", "split-mode"},
    {"-ts", "tensor-split"},
    {"-mg", "main-gpu"},
    {"-b", "batch-size"},
    {"-ub", "ubatch-size"},
    {"-ctk", "cache-type-k"},
    {"-ctv", "cache-type-v"},
    {"-fa", "flash-attn"},
    {"-cb", "cont-batching"},
    {"-tb", "threads-batch"},
    {"-kvu", "kv-unified"},
    {"-cram", "cache-ram"},
    {"-fit", "fit"},
    {"-md --spec-draft-model -hfd -hfrd --hf-repo-draft", "model-draft"},
    {"-ngld", "n-gpu-layers-draft"},
    {"-mm", "mmproj"},
    {"--embedding", "embeddings"},
    {"--rerank", "reranking"},
    {"-hff", "hf-file"},
    {"-hft", "hf-token"},
};

constexpr ForeignFlags kLlamaCppFlags[] = {
    {Verdict::ignored, "a model runs whole on the CPU or, with --device cuda, whole on a GPU",
     "n-gpu-layers=0 n-gpu-layers-draft=0 cpu-moe n-cpu-moe=0 override-tensor="},
    {Verdict::ignored, "see --tensor-parallel-size and CUDA_VISIBLE_DEVICES",
     "split-mode=none tensor-split= main-gpu=0"},
    {Verdict::ignored, "see --max-num-batched-tokens", "batch-size= ubatch-size="},
    {Verdict::ignored, "see --kv-cache-dtype", "cache-type-k= cache-type-v="},
    {Verdict::ignored, "see --kv-cache-memory-bytes", "cache-ram= fit=true"},
    {Verdict::ignored, R"(name a draft model with --speculative-config '{"model": ...}')",
     "model-draft= draft-max= draft-min= spec-type= spec-draft-n-max="},
    {Verdict::ignored, "the model's own Jinja template is always used", "jinja=true"},
    {Verdict::ignored, "that is always on",
     "flash-attn=true cont-batching=true kv-unified=true metrics=true webui=true"},
    {Verdict::ignored, "it tunes a part of llama.cpp that has no counterpart",
     "mmap=true mlock warmup=true threads-batch= threads-http= cache-reuse= swa-full numa="},
    {Verdict::ignored, "a model's own files decide its task and its pooling",
     "embeddings=true reranking=true pooling="},
    {Verdict::ignored, "an mmproj file is found beside the model", "mmproj="},
    {Verdict::ignored, "reasoning always has a field of its own", "reasoning-format=auto|deepseek"},

    {Verdict::refused, "name the file's type after a colon, as in owner/name:Q4_K_M", "hf-file="},
    {Verdict::refused, "use --lora-modules NAME=PATH, and NAME as a request's model",
     "lora= lora-scaled="},
    {Verdict::refused,
     "use --repetition-penalty, which looks at the whole context and not at its end",
     "repeat-penalty=1|1.0|1.00 repeat-last-n="},
    {Verdict::refused, "give the keys in TOKENMILL_API_KEY or in the --config file",
     "api-key-file="},
    {Verdict::refused, "a text that outgrows the context is never cut", "context-shift keep=0"},
    {Verdict::refused,
     R"(use --default-chat-template-kwargs '{"enable_thinking": false}', or a request's own fields)",
     "reasoning-budget=-1"},
};

}  // namespace

void add_llama_cpp_flags(Flags& flags) {
  add_foreign_flags(flags, kLlamaCppFlags);
}

const Synonym* find_synonym(std::string_view typed) {
  const auto* found = std::ranges::find_if(kSynonyms, [&](const Synonym& synonym) {
    return std::ranges::count(split_list(synonym.spellings, ' '), typed) > 0;
  });
  return found != std::end(kSynonyms) ? found : nullptr;
}

}  // namespace tokenmill
