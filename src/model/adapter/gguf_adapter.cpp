#include "base/error.h"
#include "formats/damage.h"
#include "formats/tensor_views.h"
#include "model/adapter/adapter_file.h"

namespace tokenmill {

void check_gguf_adapter(const GgufFile& file, const std::string& source) {
  if (file.string("general.type") != "adapter") fail("{} is a model, not an adapter", source);
  if (file.string("general.architecture").value_or("").empty()) {
    fail("{}: general.architecture is missing", source);
  }
  if (const std::string_view type = file.string("adapter.type").value_or(""); type != "lora") {
    refuse_in_adapter(source, "the adapter.type " + quoted_name(type));
  }
  if (file.has("adapter.alora.invocation_tokens")) refuse_in_adapter(source, "activated LoRA");
}

AdapterFile read_gguf_adapter(const std::filesystem::path& path) {
  const auto file = std::make_shared<const GgufFile>(path);
  AdapterFile adapter{.source = path.string(), .mapping = file};
  check_gguf_adapter(*file, adapter.source);
  adapter.gguf_architecture = *file->string("general.architecture");
  adapter.trained_on = file->string("general.base_model.0.name").value_or("");
  for (const GgufFile::TensorEntry& entry : file->tensors()) {
    const bool is_a = entry.name.ends_with(".lora_a");
    if (!is_a && !entry.name.ends_with(".lora_b")) {
      refuse_in_adapter(adapter.source, "the extra tensor " + quoted_name(entry.name));
    }
    const std::string name(entry.name.substr(0, entry.name.rfind('.')));
    if (name.ends_with("_exps.weight")) {
      refuse_in_adapter(adapter.source, "a term for the experts in " + quoted_name(name));
    }
    Tensor& factor = is_a ? adapter.modules[name].a : adapter.modules[name].b;
    if (factor.rows > 0) {
      fail("{} is damaged: tensor {} appears twice", adapter.source, quoted_name(entry.name));
    }
    factor = file->tensor(entry);
    // This one has a row for each token.
    if (is_a && name == "token_embd.weight") factor = transposed(dequantized(factor));
  }
  // As in llama.cpp, where an alpha of 0 stands for a scale of 1.
  const double alpha = file->number("adapter.lora.alpha").value_or(0);
  for (auto& [name, factors] : adapter.modules) {
    if (alpha != 0 && factors.a.rows > 0) factors.scale = alpha / factors.a.rows;
  }
  return adapter;
}

}  // namespace tokenmill
