#include "model/draft/sibling.h"

#include <gmock/gmock.h>

#include <cstdlib>

#include "formats/json_fields.h"
#include "model/checkpoint/hf_config.h"
#include "support/temp_dir.h"
#include "support/write_file.h"

namespace tokenmill {
namespace {

/// With 24 layers, it is SmolLM2-1.7B.
ModelConfig llama_of(int layers, int vocab_size) {
  return config_from_json(JsonFields::parse(
      fmt::format(R"({{"model_type": "llama", "vocab_size": {}, "hidden_size": 2048,
          "intermediate_size": 8192, "num_hidden_layers": {}, "num_attention_heads": 32}})",
                  vocab_size, layers),
      "test"));
}

TEST(Siblings, AreFoundBesideTheModelAndInTheCacheIfTheyAreSmallEnough) {
  const TempDir home;
  setenv("HF_HUB_CACHE", (home / "hub").c_str(), 1);
  const auto cache = [&](const std::string& repository, const std::string& file) {
    const std::string commit(40, 'a');
    write_file(home / "hub" / repository / "refs/main", commit);
    return write_file(home / "hub" / repository / "snapshots" / commit / file, "");
  };
  const auto base = cache("models--a--SmolLM2-135M", "model.safetensors").parent_path();
  const auto packed = cache("models--b--SmolLM2-135M-Instruct-GGUF", "m-Q8_0.gguf");
  cache("models--c--SmolLM2-135M-Instruct", "tokenizer.json");
  cache("models--a--SmolLM2-360M", "model.safetensors");
  const auto beside = write_file(home / "own/smollm2-135m-instruct/config.json", "").parent_path();
  write_file(home / "own/smollm2-135m-notes.txt", "");

  const auto model = home / "own/large/";
  EXPECT_THAT(find_siblings(model, llama_of(24, 49152), true),
              testing::ElementsAre(beside, packed, base));
  EXPECT_THAT(find_siblings(model, llama_of(24, 49152), false),
              testing::ElementsAre(base, beside, packed));
  EXPECT_THAT(find_siblings(model, llama_of(4, 49152), true), testing::IsEmpty());
  EXPECT_THAT(find_siblings(model, llama_of(24, 32000), true), testing::IsEmpty());
  unsetenv("HF_HUB_CACHE");
}

}  // namespace
}  // namespace tokenmill
