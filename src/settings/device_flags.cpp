#include "settings/device_flags.h"

#include "backend/cuda/cuda_backend.h"
#include "settings/names.h"

namespace tokenmill {

void add_device_flags(Flags& flags, BackendOptions& options) {
  Flag& device = flags.add_choice(
      "device", options.device,
      {{"auto", Device::cpu},
       {"cpu", Device::cpu},
       {"cuda", Device::cuda},
       {"reference", Device::reference}},
      "auto is cpu; cuda is untested on hardware; reference is a slow, plain fp32 implementation");
  device.set = [&options, set = device.set](const std::string& text) {
    set(lowercase(trimmed(text)) == "gpu" ? "cuda" : text);
    // Before a model is downloaded for nothing.
    if (options.device == Device::cuda) require_cuda_build();
  };
  flags
      .add("gpu-memory-utilization", options.gpu.memory_utilization,
           "With --device cuda: the KV cache grows until this share of the GPU's memory is in use")
      .range(0.01, 1);
  flags.add("batch-invariant", options.gpu.batch_invariant,
            "With --device cuda: do without cuBLASLt, so that load changes no answer");
  flags
      .add_custom("enforce-eager", "With --device cuda: launch every kernel, and replay no graphs",
                  [&options](const std::string& text) { options.gpu.graphs = !parse_switch(text); })
      .arity = Flag::Arity::none;
}

}  // namespace tokenmill
