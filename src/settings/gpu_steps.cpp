#include "settings/gpu_steps.h"

#include <memory>
#include <utility>

namespace tokenmill {
namespace {

// What vLLM gives an H100.
constexpr int kMostGpuSequences = 1024;
constexpr int kMostGpuStepTokens = 8192;

template <typename Action>
void after_setting(Flag& flag, const Action& action) {
  flag.set = [set = std::move(flag.set), action](const std::string& text) {
    set(text);
    action();
  };
}

}  // namespace

void size_steps_by_device(Flags& flags, RuntimeOptions& options) {
  const auto size_by_device = [&](std::string_view name, int& value, bool& fits, int ceiling) {
    const auto is_given = std::make_shared<bool>(false);
    Flag& flag = *flags.find(name);
    flag.help += "; on a GPU its memory sets the default";
    after_setting(flag, [is_given, &fits] {
      *is_given = true;
      fits = false;
    });
    after_setting(*flags.find("device"),
                  [is_given, ceiling, usual = value, &value, &fits, &options] {
                    if (*is_given) return;
                    fits = options.loading.backend.device == Device::cuda;
                    value = fits ? ceiling : usual;
                  });
  };
  EngineOptions& engine = options.engine;
  size_by_device("max-num-seqs", engine.max_num_seqs, engine.fits_num_seqs, kMostGpuSequences);
  size_by_device("max-num-batched-tokens", engine.max_num_batched_tokens,
                 engine.fits_batched_tokens, kMostGpuStepTokens);
}

}  // namespace tokenmill
