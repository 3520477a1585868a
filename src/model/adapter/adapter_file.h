#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <string>
#include <string_view>

#include "base/error.h"
#include "formats/gguf.h"
#include "formats/tensor.h"

namespace tokenmill {

/// A LoRA adapter as it is stored. Its maps go by the name of the base's tensor in that format.
struct AdapterFile {
  /// The base's tensor gets scale * B A.
  struct Factors {
    Tensor a;  ///< Rank by inputs, or for a table by tokens. It has no rows if it is missing.
    Tensor b;  ///< Outputs by rank.
    double scale = 1;
  };

  std::string source;
  std::string gguf_architecture;  ///< Empty for PEFT's.
  std::string trained_on;         ///< Its own word for its base; may be empty.
  std::map<std::string, Factors> modules;
  std::map<std::string, Tensor> whole;  ///< Full weights, as PEFT saves with embeddings.
  std::shared_ptr<const void> mapping;
};

[[noreturn]] inline void refuse_in_adapter(std::string_view source, std::string_view feature) {
  fail("{}: the adapter has {}, which is not supported", source, feature);
}

// Each refuses, by name, all that would make the adapter more than such terms. The checks need no
// weights, and the readers include them.
void check_peft_adapter(const std::filesystem::path& folder);
AdapterFile read_peft_adapter(const std::filesystem::path& folder);
void check_gguf_adapter(const GgufFile& file, const std::string& source);
AdapterFile read_gguf_adapter(const std::filesystem::path& path);

}  // namespace tokenmill
