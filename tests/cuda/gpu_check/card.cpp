#include <algorithm>

#include "backend/cuda/gpu.h"
#include "cuda/gpu_check/task.h"

namespace tokenmill {
namespace {

/// For each multiprocessor and cycle. GeForce cards reach half of theirs with fp32 sums.
double half_flops_per_cycle(int capability) {
  if (capability == 80) return 2048;
  if (capability == 90) return 4096;
  return capability / 10 == 10 ? 8192 : 1024;
}

}  // namespace

Card read_card() {
  const cuda::Gpu gpu({});
  const auto attribute = [](cudaDeviceAttr which) {
    int value = 0;
    cuda::check(cudaDeviceGetAttribute(&value, which, 0), "asking about the GPU");
    return value;
  };
  cudaDeviceProp properties{};
  cuda::check(cudaGetDeviceProperties(&properties, 0), "asking about the GPU");
  const int multiprocessors = gpu.multiprocessors();
  const double flops = 1e3 * attribute(cudaDevAttrClockRate) * multiprocessors *
                       half_flops_per_cycle(gpu.capability());
  // Memory moves data on both edges of its clock.
  const double bandwidth =
      2e3 * attribute(cudaDevAttrMemoryClockRate) * attribute(cudaDevAttrGlobalMemoryBusWidth) / 8;
  return {properties.name, gpu.capability(),
          multiprocessors, bandwidth,
          flops,           gpu.capability() == 90 ? 2 * flops : flops};
}

double Card::least_seconds(double bytes, double flops, bool is_fp8) const {
  return std::max(bytes / bytes_per_second, flops / (is_fp8 ? fp8_flops : half_flops));
}

Figures Card::rate(std::string label, double seconds, double bytes, double flops,
                   bool is_fp8) const {
  const double least = least_seconds(bytes, flops, is_fp8);
  return {std::move(label),
          {{"us", 1e6 * seconds},
           {"limit_us", 1e6 * least},
           {"percent_of_limit", 100 * least / seconds},
           {"gb_per_s", bytes / seconds / 1e9},
           {"tflop_per_s", flops / seconds / 1e12}}};
}

GpuTask card_task() {
  const auto run = [](const EmitFigures& emit) {
    const Card card = read_card();
    emit({card.name,
          {{"sm", card.capability},
           {"multiprocessors", card.multiprocessors},
           {"gb_per_s", card.bytes_per_second / 1e9},
           {"fp16_tflop_per_s", card.half_flops / 1e12},
           {"fp8_tflop_per_s", card.fp8_flops / 1e12}}});
  };
  return {.name = "card", .run = run, .is_required = true};
}

}  // namespace tokenmill
