#include "text/tokenizer.h"

#include <algorithm>

#include "base/error.h"
#include "base/files.h"
#include "formats/gguf.h"
#include "text/bpe/pipeline.h"

namespace tokenmill {
namespace {

constexpr size_t kMaxTokenizerBytes = size_t{256} << 20;

/// Runs `load`, making sure that any failure names a file, and is not blamed on the caller.
std::shared_ptr<const Tokenizer> naming_file(const std::filesystem::path& file, const auto& load) {
  try {
    return bpe::make_tokenizer(load());
  } catch (const Error& error) {
    const std::string_view message = error.what();
    if (message.find(file.string()) != std::string_view::npos) fail("{}", message);
    fail("{}: {}", file.string(), message);
  }
}

}  // namespace

const Framing& Tokenizer::framing() const {
  static const Framing bare;
  return bare;
}

std::shared_ptr<const Tokenizer> Tokenizer::load(const std::filesystem::path& model) {
  if (!std::filesystem::is_directory(model)) {
    return naming_file(model, [&] { return bpe::read_gguf_pipeline(GgufFile(model)); });
  }
  const std::filesystem::path file = model / "tokenizer.json";
  if (const auto ranks = model / "tiktoken.model";
      !std::filesystem::exists(file) && std::filesystem::exists(ranks)) {
    return naming_file(ranks, [&] {
      bpe::Pipeline pipeline = bpe::read_tiktoken_pipeline(read_file(ranks, kMaxTokenizerBytes));
      bpe::apply_tokenizer_config(model, pipeline);
      if (std::ranges::count(pipeline.added_tokens, "<|im_middle|>", &bpe::AddedToken::content) ==
          0) {
        fail("it is not Kimi's, the only one whose splitting rule is known; add a tokenizer.json");
      }
      return pipeline;
    });
  }
  if (!std::filesystem::exists(file)) {
    fail(
        "{} has no tokenizer.json (tokenizer.model and vocab.json are not read; "
        "transformers' save_pretrained converts them)",
        model.string());
  }
  return naming_file(file, [&] {
    bpe::Pipeline pipeline = bpe::read_json_pipeline(read_file(file, kMaxTokenizerBytes));
    bpe::apply_tokenizer_config(model, pipeline);
    return pipeline;
  });
}

}  // namespace tokenmill
