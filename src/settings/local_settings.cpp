#include "settings/local_settings.h"

#include "settings/adapter_flags.h"
#include "settings/engine_flags.h"
#include "settings/media_flags.h"

namespace tokenmill {

void LocalSettings::declare(Flags& flags) {
  add_engine_flags(flags, model.runtime).required();
  add_adapter_flags(flags, adapters);
  const std::string outer = flags.group("Requests");
  flags.add("served-model-name", model.names, "The only names that requests may give the model")
      .value("NAME");
  flags.add_choice("generation-config", generation.model_defaults,
                   {{"auto", true}, {"vllm", false}},
                   "vllm ignores the sampling defaults that come with the model");
  flags.add("allow-special-tokens", generation.special_tokens_in_messages,
            "Read special tokens typed in chat messages as tokens, not as text");
  flags.group(outer);
  add_media_flags(flags, generation.media);
  add_sampling_flags(flags, generation.overrides);
  add_template_kwargs_flag(flags, generation);
}

ServiceOptions LocalSettings::service_options() const {
  ServiceOptions options = ServiceOptions::local(model, generation);
  options.adapters = adapters;
  return options;
}

}  // namespace tokenmill
