#include "settings/pool_flags.h"

#include "base/duration.h"
#include "base/strings.h"

namespace tokenmill {

void add_pool_flags(Flags& flags, PoolOptions& options) {
  const std::string outer = flags.group("Without a MODEL, the machine's models load on request");
  flags
      .add_size("model-memory-bytes", options.memory_bytes,
                "Memory for all loaded models with their KV caches (default: what is free)")
      .range(1);
  flags
      .add_custom("keep-alive", "Unload a model that is idle for this long, as 90s or 1h; -1 never",
                  [&options](const std::string& text) {
                    const std::optional<double> seconds = parse_duration(lowercase(text));
                    if (!seconds) fail<UsageError>("expected a time such as 90s, 10m or 1h, or -1");
                    options.keep_alive = *seconds;
                  })
      .value("TIME")
      .default_text = "5m";
  flags.group(outer);
}

}  // namespace tokenmill
