#include <fmt/core.h>

#include "base/error.h"
#include "base/machine.h"
#include "cli/command.h"
#include "cli/ranks.h"
#include "model/resolve.h"
#include "settings/engine_flags.h"

namespace tokenmill {
namespace {

class BuildCommand final : public Command {
 public:
  void declare(Flags& flags) override { add_engine_flags(flags, options_).required(); }

  void run() override {
    ModelOptions& loading = options_.loading;
    if (loading.backend.device != Device::cpu) fail<UsageError>("only --device cpu packs weights");
    join_ranks(options_);
    const std::filesystem::path model =
        resolve_generator(options_.model, options_.revision,
                          loading.random_weights ? ModelParts::config : ModelParts::everything);
    const std::optional<std::filesystem::path> cache = weight_cache_path(model, loading);
    if (!cache) fail("there is no folder for the weight cache: set XDG_CACHE_HOME or HOME");
    loading.create_weight_cache = true;
    ThreadPool pool(options_.threads.value_or(default_thread_count()));
    load_model(model, loading, pool);
    fmt::print("{}\n", cache->string());
  }

 private:
  RuntimeOptions options_;
};

const Registration<BuildCommand> kBuild("build",
                                        "Pack a model's weights ahead of time, for quick starts");

}  // namespace
}  // namespace tokenmill
