#include "engine/model_runtime.h"

#include "engine/runtime.h"

namespace tokenmill {

std::unique_ptr<ModelRuntime> load_runtime(const RuntimeOptions& options) {
  const std::filesystem::path path = resolve_for(options);
  return std::make_unique<Runtime>(options, path);
}

}  // namespace tokenmill
