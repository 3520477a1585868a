// The products of rotated and BF16 weights on Intel's tile registers. Sixteen planes of a panel are
// a tile as they lie. Never timed: it has run only against a software model of the instructions.

#include "backend/cpu/isa/avx512.h"
#include "backend/cpu/kernels/bfloat_inputs.h"
#include "backend/cpu/kernels/rotated_product.h"

// Tiles 0 to 3 hold the sums of four panels, 4 and 5 inputs, and 6 and 7 weights. The intrinsics
// want a tile's number as a literal, and GCC's do not say which memory they touch.

namespace tokenmill::cpu {
namespace {

constexpr int kTileRows = 16;

/// Configures this thread's tiles for as long as it lives.
class Tiles {
 public:
  TOKENMILL_INLINE explicit Tiles(int all_rows)
      : all_rows_(all_rows), rows_(least(all_rows, kTileRows)) {
    struct alignas(64) {
      uint8_t palette = 1;
      uint8_t reserved[15] = {};
      uint16_t row_bytes[16] = {};
      uint8_t rows[16] = {};
    } config;
    for (int tile = 0; tile < 8; ++tile) {
      config.row_bytes[tile] = kPlaneBytes;
      config.rows[tile] = static_cast<uint8_t>(tile < 6 ? rows_ : kTileRows);
    }
    asm volatile("" : : "r"(&config) : "memory");
    _tile_loadconfig(&config);
    asm volatile("" : : "r"(&config) : "memory");
  }

  Tiles(const Tiles&) = delete;
  Tiles& operator=(const Tiles&) = delete;
  TOKENMILL_INLINE ~Tiles() { _tile_release(); }

  /// Calls `multiply(first row)` on cleared sums, and then `finish(row, its sums for each panel)`.
  /// The last tile overlaps the one before it, so that none reads past the rows.
  template <typename Vector, typename Multiply, typename Finish>
  TOKENMILL_INLINE void for_each_row(const Multiply& multiply, const Finish& finish) const {
    Vector sums[kTileRows][1][kPanelStreams];
    for (int done = 0; done < all_rows_; done += rows_) {
      const int first = least(done, all_rows_ - rows_);
      _tile_zero(0);
      _tile_zero(1);
      _tile_zero(2);
      _tile_zero(3);
      forget_memory();
      multiply(first);
      _tile_stored(0, &sums[0][0][0], sizeof(sums[0]));
      _tile_stored(1, &sums[0][0][1], sizeof(sums[0]));
      _tile_stored(2, &sums[0][0][2], sizeof(sums[0]));
      _tile_stored(3, &sums[0][0][3], sizeof(sums[0]));
      forget_memory();
      for (int row = done; row < first + rows_; ++row) finish(row, sums[row - first]);
    }
  }

  TOKENMILL_INLINE int count() const { return (all_rows_ + rows_ - 1) / rows_; }

 private:
  int all_rows_;
  int rows_;
};

/// Tile 4 has the inputs, signed; `planes_of(panel)` gives unsigned weights.
template <typename PlanesOf>
TOKENMILL_INLINE void add_byte_tiles(const PlanesOf& planes_of, ptrdiff_t stride) {
  _tile_loadd(6, planes_of(0), stride);
  _tile_dpbsud(0, 4, 6);
  _tile_loadd(7, planes_of(1), stride);
  _tile_dpbsud(1, 4, 7);
  _tile_loadd(6, planes_of(2), stride);
  _tile_dpbsud(2, 4, 6);
  _tile_loadd(7, planes_of(3), stride);
  _tile_dpbsud(3, 4, 7);
}

/// The same integers and float steps as AVX-512's, which therefore takes the smallest batches.
template <DType Type>
void multiply_rotated_tiles(PanelSet panels, const std::byte* prepared, int rows, float* output) {
  if (rows <= kFewRows)
    return kAvx512VnniKernels.product(Type).multiply(panels, prepared, rows, output);
  constexpr bool kInPlace = Type == DType::rotated_int8;
  const auto* inputs = reinterpret_cast<const RotatedInputs*>(prepared);
  const SumsView sums = SumsView::cleared(output, panels, rows);
  const Tiles tiles(rows);
  SlabPrefetcher next(panels, rotated_scales_at(Type, kGroupBlocks), tiles.count() * kGroupBlocks);
  Words slab[kInPlace ? 1 : kGroupBlocks][kRotatedSteps][kPanelStreams];
  for (int start = 0; start < panels.blocks; start += kGroupBlocks, inputs += rows) {
    const int blocks = least(kGroupBlocks, panels.blocks - start);
    next.begin_slab(panels.first + rotated_scales_at(Type, start));
    for (int block = 0; !kInPlace && block < blocks; ++block) {
      const PackedRotatedBlock<Type> packed(panels, 0, start + block);
      for_each_sum(slab[block], [&](Words& codes, int step, int panel)
                                    TOKENMILL_INLINE_LAMBDA { codes = packed.codes(step, panel); });
    }
    const auto multiply = [&](int row) TOKENMILL_INLINE_LAMBDA {
      for (int block = 0; block < blocks; ++block) {
        next.fetch_some();
        _tile_loadd(4, inputs[row].codes + block * kRotatedInputs, sizeof(RotatedInputs));
        if constexpr (kInPlace) {
          const size_t at = rotated_codes_at(Type, start + block);
          add_byte_tiles([&](int panel) { return tile_panel(panels, 0, panel) + at; }, kPlaneBytes);
        } else {
          add_byte_tiles([&](int panel) { return &slab[block][0][panel]; }, sizeof(slab[0][0]));
        }
      }
    };
    tiles.for_each_row<Ints>(
        multiply, [&](int row, RotatedTotals<1>& totals) TOKENMILL_INLINE_LAMBDA {
          TOKENMILL_UNROLL
          for (Ints& total : totals[0]) total += inputs[row].seed;
          add_scaled_totals<Type>(totals, panels, 0, start, inputs + row, sums.from(0, row));
        });
  }
}

/// Activations keep all their bits as three terms. Tiles sum in an order of their own, so a single
/// row goes through them too.
void multiply_bfloat_tiles(PanelSet panels, const std::byte* prepared, int rows, float* output) {
  const auto* inputs = reinterpret_cast<const BFloatInputs<3>*>(prepared);
  const SumsView sums = {reinterpret_cast<Floats*>(output), rows};
  const auto multiply = [&](int row) TOKENMILL_INLINE_LAMBDA {
    for (int block = 0; block < panels.blocks; ++block) {
      const auto planes_of = [&](int panel) {
        return tile_panel(panels, 0, panel) + block * kBFloatBlockBytes;
      };
      const auto& terms = inputs[ptrdiff_t{block} * rows + row].terms;
      _tile_loadd(6, planes_of(0), kPlaneBytes);
      _tile_loadd(7, planes_of(1), kPlaneBytes);
      for (const uint16_t* term : terms) {
        _tile_loadd(4, term, sizeof(*inputs));
        _tile_dpbf16ps(0, 4, 6);
        _tile_dpbf16ps(1, 4, 7);
      }
      _tile_loadd(6, planes_of(2), kPlaneBytes);
      _tile_loadd(7, planes_of(3), kPlaneBytes);
      for (const uint16_t* term : terms) {
        _tile_loadd(5, term, sizeof(*inputs));
        _tile_dpbf16ps(2, 5, 6);
        _tile_dpbf16ps(3, 5, 7);
      }
    }
  };
  Tiles(rows).for_each_row<Floats>(
      multiply, [&](int row, Floats(&own)[1][kPanelStreams]) TOKENMILL_INLINE_LAMBDA {
        for (int panel = 0; panel < kPanelStreams; ++panel) sums.at(row, panel) = own[0][panel];
      });
}

ProductKernels amx_product(DType type) {
  if (type == DType::bf16) {
    return {sizeof(BFloatInputs<3>), kChunkRows, prepare_bfloats<3>, multiply_bfloat_tiles};
  }
  ProductKernels kernels = kAvx512VnniKernels.product(type);
  if (type == DType::rotated_int8) kernels.multiply = multiply_rotated_tiles<DType::rotated_int8>;
  if (type == DType::rotated_int4) kernels.multiply = multiply_rotated_tiles<DType::rotated_int4>;
  return kernels;
}

}  // namespace
}  // namespace tokenmill::cpu

constinit const tokenmill::cpu::Extension tokenmill::cpu::kAmxKernels = {"amx", amx_product};
