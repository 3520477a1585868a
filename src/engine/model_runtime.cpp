#include "engine/model_runtime.h"

#include "engine/runtime.h"
#include "engine/speech/speech_runtime.h"

namespace tokenmill {

std::unique_ptr<ModelRuntime> load_runtime(const RuntimeOptions& options) {
  const std::filesystem::path path = resolve_for(options);
  if (task_of(path) == Task::transcribe) return std::make_unique<SpeechRuntime>(options, path);
  return std::make_unique<Runtime>(options, path);
}

}  // namespace tokenmill
