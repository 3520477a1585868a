#pragma once

// A software model of AMX and of AVX-512's BF16 product, after the operation sections of Intel's
// instruction set reference. What would raise an exception there aborts here.

#include <cmath>
#include <cstdint>
#include <cstdlib>
#include <cstring>

namespace emulated {

struct Tile {
  int rows;
  int row_bytes;
  uint8_t data[16][64];

  template <typename Value>
  Value at(int row, int index) const {
    Value value;
    std::memcpy(&value, data[row] + index * sizeof(Value), sizeof(Value));
    return value;
  }
};

static thread_local Tile all_tiles[8];

static inline void require(bool holds) {
  if (!holds) std::abort();
}

static inline Tile& tile(int number) {
  require(all_tiles[number].rows > 0 && all_tiles[number].row_bytes % 4 == 0);
  return all_tiles[number];
}

static inline void load_config(const void* config) {
  const auto* bytes = static_cast<const uint8_t*>(config);
  require(bytes[0] == 1);
  for (int i = 1; i < 64; ++i) {
    const bool is_shape = (i >= 16 && i < 32) || (i >= 48 && i < 56);
    require(is_shape || bytes[i] == 0);
  }
  for (int i = 0; i < 8; ++i) {
    all_tiles[i] = {bytes[48 + i], bytes[16 + 2 * i] | bytes[17 + 2 * i] << 8};
    require(all_tiles[i].rows <= 16 && all_tiles[i].row_bytes <= 64);
  }
}

static inline void load(Tile& to, const void* base, ptrdiff_t stride) {
  for (int row = 0; row < to.rows; ++row) {
    std::memcpy(to.data[row], static_cast<const char*>(base) + row * stride, to.row_bytes);
  }
}

static inline void store(const Tile& from, void* base, ptrdiff_t stride) {
  for (int row = 0; row < from.rows; ++row) {
    std::memcpy(static_cast<char*>(base) + row * stride, from.data[row], from.row_bytes);
  }
}

/// Subnormals count as zero, going in and coming out.
static inline float flushed(float value) {
  return std::fpclassify(value) == FP_SUBNORMAL ? std::copysign(0.0F, value) : value;
}

static inline float add_product(float sum, uint16_t a, uint16_t b) {
  const auto widened = [](uint32_t bits) { return flushed(__builtin_bit_cast(float, bits << 16)); };
  return flushed(std::fma(widened(a), widened(b), sum));
}

/// `updated(sum, row, column)` gives each new sum.
template <typename Sum, typename Updated>
static inline void multiply(Tile& sums, const Tile& a, const Tile& b, const Updated& updated) {
  require(&sums != &a && &sums != &b && &a != &b);
  require(sums.rows == a.rows && a.row_bytes == 4 * b.rows && sums.row_bytes == b.row_bytes);
  for (int row = 0; row < sums.rows; ++row) {
    for (int column = 0; column < sums.row_bytes / 4; ++column) {
      const Sum sum = updated(sums.at<Sum>(row, column), row, column);
      std::memcpy(sums.data[row] + 4 * column, &sum, 4);
    }
  }
}

static inline void multiply_bytes(Tile& sums, const Tile& a, const Tile& b) {
  multiply<uint32_t>(sums, a, b, [&](uint32_t sum, int row, int column) {
    for (int i = 0; i < a.row_bytes; ++i) {
      sum += a.at<int8_t>(row, i) * b.at<uint8_t>(i / 4, 4 * column + i % 4);
    }
    return sum;
  });
}

static inline void multiply_bfloats(Tile& sums, const Tile& a, const Tile& b) {
  multiply<float>(sums, a, b, [&](float sum, int row, int column) {
    float halves[2] = {};
    for (int i = 0; i < a.row_bytes / 2; ++i) {
      halves[i % 2] = add_product(halves[i % 2], a.at<uint16_t>(row, i),
                                  b.at<uint16_t>(i / 2, 2 * column + i % 2));
    }
    return flushed(sum + flushed(halves[0] + halves[1]));
  });
}

using Floats [[gnu::vector_size(64)]] = float;
using BFloats [[gnu::vector_size(64)]] = uint16_t;

static inline Floats add_pairs(Floats sums, BFloats a, BFloats b) {
  for (int i = 0; i < 16; ++i) {
    sums[i] = add_product(add_product(sums[i], a[2 * i + 1], b[2 * i + 1]), a[2 * i], b[2 * i]);
  }
  return sums;
}

}  // namespace emulated

#undef _tile_zero
#undef _tile_loadd
#undef _tile_stored
#undef _tile_dpbsud
#undef _tile_dpbf16ps
#define _tile_loadconfig emulated::load_config
#define _tile_release() std::memset(emulated::all_tiles, 0, sizeof(emulated::all_tiles))
#define _tile_zero(n) std::memset(emulated::tile(n).data, 0, sizeof(emulated::Tile::data))
#define _tile_loadd(n, base, stride) emulated::load(emulated::tile(n), base, stride)
#define _tile_stored(n, base, stride) emulated::store(emulated::tile(n), base, stride)
#define _tile_dpbsud(c, a, b) \
  emulated::multiply_bytes(emulated::tile(c), emulated::tile(a), emulated::tile(b))
#define _tile_dpbf16ps(c, a, b) \
  emulated::multiply_bfloats(emulated::tile(c), emulated::tile(a), emulated::tile(b))
#define __m512bh emulated::BFloats
#define _mm512_dpbf16_ps emulated::add_pairs
