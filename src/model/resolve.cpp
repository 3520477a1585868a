#include "model/resolve.h"

#include "model/checkpoint/checkpoint.h"
#include "model/checkpoint/gguf_model.h"

namespace tokenmill {

std::filesystem::path resolve_model(const std::string& model, const std::string& revision,
                                    ModelParts parts) {
  return resolve_model(
      model, revision, parts,
      {read_model_config, std::bind_front(&GgufHeaderCheck::check, GgufHeaderCheck())});
}

}  // namespace tokenmill
