#pragma once

#include <cstddef>
#include <string>
#include <vector>

namespace tokenmill {

struct AdapterSource {
  std::string name;
  std::string path;  ///< A PEFT folder, a GGUF file, or a Hugging Face id.
  std::string base;  ///< The served model that it is for; the first if empty.
};

struct AdapterOptions {
  std::vector<AdapterSource> sources;
  /// For all adapters, with those that were unloaded and that requests still use.
  size_t memory_bytes = size_t{4} << 30;
};

}  // namespace tokenmill
