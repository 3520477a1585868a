#include <array>
#include <cmath>
#include <vector>

#include "backend/cuda/hopper/gemm.h"
#include "base/arithmetic.h"
#include "formats/half.h"
#include "machine.h"

// What hopper/gemm.h promises of CUTLASS, as one plain loop, and what that library asks in return.
namespace tokenmill::cuda {
namespace {

const char* broken_gemm_rule(const GemmArgs& args) {
  if (emulator::machine().capability != 90) return "no kernel image for this GPU";
  if (args.outputs <= 0 || args.inputs <= 0 || args.rows <= 0) return "an empty product";
  if (args.outputs % 8 != 0 || args.inputs % kScaleBlock != 0 || args.rows % 4 != 0) {
    return "a stride that is no multiple of 16 bytes";
  }
  const auto holds = [](const void* array, size_t bytes, size_t alignment = 16) {
    return reinterpret_cast<uintptr_t>(array) % alignment == 0 &&
           emulator::is_device_memory(array, bytes);
  };
  const size_t line = args.inputs * (args.type == GemmType::halves ? 2 : 1);
  if (!holds(args.weights, args.outputs * line) || !holds(args.staged, args.rows * line) ||
      !holds(args.sums, 2 * args.outputs * args.rows)) {
    return "an array that is misaligned or too short";
  }
  const size_t scales = sizeof(float) * (args.inputs / kScaleBlock);
  if (args.type == GemmType::fp8_blocks &&
      (!holds(args.weight_scales, scales * ceil_div(args.outputs, kScaleBlock), 4) ||
       !holds(args.staged_scales, scales * args.rows))) {
    return "scales that are misaligned or too few";
  }
  return nullptr;
}

std::vector<float> gemm_operand(GemmType type, const void* codes, size_t first, size_t count) {
  std::vector<float> values(count);
  for (size_t i = 0; i < count; ++i) {
    if (type == GemmType::halves) {
      values[i] = half_to_float(static_cast<const uint16_t*>(codes)[first + i]);
    } else {
      const uint8_t code = static_cast<const uint8_t*>(codes)[first + i];
      const float magnitude = code % 128 == 127 ? NAN : e4m3_magnitude(code);
      values[i] = code < 128 ? magnitude : -magnitude;
    }
  }
  return values;
}

float gemm_block_sum(const float* weights, const float* inputs) {
  std::array<float, 8> lanes{};
  for (int first = 0; first < kScaleBlock; first += 8) {
    for (int i = 0; i < 8; ++i) lanes[i] += weights[first + i] * inputs[first + i];
  }
  float sum = 0;
  for (const float lane : lanes) sum += lane;
  return sum;
}

void run_gemm(const GemmArgs& args) {
  const size_t width = args.inputs;
  const size_t blocks = width / kScaleBlock;
  const std::vector<float> inputs = gemm_operand(args.type, args.staged, 0, args.rows * width);
  for (int64_t output = 0; output < args.outputs; ++output) {
    const std::vector<float> weights = gemm_operand(args.type, args.weights, output * width, width);
    for (int row = 0; row < args.rows; ++row) {
      float sum = 0;
      for (size_t block = 0; block < blocks; ++block) {
        const float scale = args.type != GemmType::fp8_blocks
                                ? 1
                                : args.weight_scales[output / kScaleBlock * blocks + block] *
                                      args.staged_scales[block * args.rows + row];
        const size_t first = block * kScaleBlock;
        sum += scale * gemm_block_sum(&weights[first], &inputs[row * width + first]);
      }
      args.sums[row * args.outputs + output] = float_to_half(args.factor * sum);
    }
  }
}

}  // namespace

const char* try_gemm(const GemmArgs& args, cudaStream_t stream) {
  if (emulator::next_call_fails()) return "launch failure";
  if (const char* rule = broken_gemm_rule(args)) return rule;
  ++emulator::machine().gemms;
  emulator::enqueue(stream, [args] { run_gemm(args); });
  return nullptr;
}

}  // namespace tokenmill::cuda
