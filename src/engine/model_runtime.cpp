#include "engine/model_runtime.h"

#include "engine/pooling/pooling_runtime.h"
#include "engine/runtime.h"
#include "engine/speech/speech_runtime.h"

namespace tokenmill {

std::unique_ptr<ModelRuntime> load_runtime(const RuntimeOptions& options,
                                           const std::filesystem::path& path) {
  const Task task = task_of(path);
  if (task == Task::generate) return std::make_unique<Runtime>(options, path);
  if (task == Task::transcribe) return std::make_unique<SpeechRuntime>(options, path);
  return std::make_unique<PoolingRuntime>(options, path);
}

}  // namespace tokenmill
