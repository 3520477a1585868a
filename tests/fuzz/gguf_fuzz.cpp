#include <cstdlib>

#include "base/error.h"
#include "formats/generation_config.h"
#include "formats/gguf.h"
#include "fuzz/memory_file.h"
#include "model/checkpoint/checkpoint.h"

namespace {

/// Anything but an Error is a finding.
template <typename Step>
void attempt(const Step& step) {
  try {
    step();
  } catch (const tokenmill::Error& error) {
    if (*error.what() == '\0') std::abort();
  }
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const std::filesystem::path path = tokenmill::memory_file(data, size);
  attempt([&] {
    const tokenmill::GgufFile file(path);
    for (const std::string_view key : file.keys()) {
      if (file.array_size(key) > 0) attempt([&] { file.floats(key); });
    }
    attempt([&] { tokenmill::read_generation_config(path); });
    attempt([&] { tokenmill::open_checkpoint(path); });
    for (const auto& entry : file.tensors()) {
      const tokenmill::Tensor tensor = file.tensor(entry);
      if (&tensor.row(tensor.rows - 1).back() > &tensor.file->bytes().back()) std::abort();
    }
  });
  return 0;
}
