// Multiplies BF16 weights by activations that are rounded to BF16. That costs precision, so it runs
// only when asked for. Never timed: it has run only against a software model of the instruction.

#include "backend/cpu/isa/avx512.h"
#include "backend/cpu/kernels/bfloat_inputs.h"
#include "backend/cpu/kernels/integer_tile.h"

namespace tokenmill::cpu {
namespace {

template <int Rows>
TOKENMILL_INLINE void multiply_bfloat_tile(const PanelSet& panels, const BFloatInputs<1>* inputs,
                                           SumsView place) {
  Floats sums[Rows][kPanelStreams] = {};
  for (int block = 0; block < panels.blocks; ++block, inputs += place.panel_rows) {
#pragma GCC unroll 2
    for (int pair = 0; pair < kBlockInputs / 2; ++pair) {
      Words weights[kPanelStreams];
      TOKENMILL_UNROLL
      for (int panel = 0; panel < kPanelStreams; ++panel) {
        weights[panel] = load<Words>(tile_panel(panels, 0, panel) + block * kBFloatBlockBytes +
                                     pair * kPlaneBytes);
      }
      for_each_sum(sums, [&](Floats& sum, int row, int panel) TOKENMILL_INLINE_LAMBDA {
        const Ints two = splat(load<int32_t>(inputs[row].terms[0] + 2 * pair));
        sum = _mm512_dpbf16_ps(sum, as<__m512bh>(weights[panel]), as<__m512bh>(two));
      });
    }
  }
  for_each_sum(sums, [&](Floats sum, int row, int panel)
                         TOKENMILL_INLINE_LAMBDA { place.at(row, panel) = sum; });
}

void multiply_bfloats(PanelSet panels, const std::byte* prepared, int rows, float* output) {
  const auto* inputs = reinterpret_cast<const BFloatInputs<1>*>(prepared);
  const SumsView sums = {reinterpret_cast<Floats*>(output), rows};
  for_each_row_tile<kRotatedRows>(0, rows, [&](auto tile_rows, int row) TOKENMILL_INLINE_LAMBDA {
    multiply_bfloat_tile<tile_rows>(panels, inputs + row, sums.from(0, row));
  });
}

ProductKernels bfloat_product(DType type) {
  if (type != DType::bf16) return kAvx512VnniKernels.product(type);
  return {sizeof(BFloatInputs<1>), kMaxChunkRows, prepare_bfloats<1>, multiply_bfloats};
}

}  // namespace
}  // namespace tokenmill::cpu

constinit const tokenmill::cpu::Extension tokenmill::cpu::kAvx512Bf16Kernels = {
    "avx512-bf16", bfloat_product, 0x1p-8};
