#pragma once

#include "backend/cpu/kernels/vectors.h"
#include "backend/cpu/planes.h"

// Looks up the entries of a code book, one for each lane. Plain loads do it: the gather
// instructions are slower on AMD's processors, and on Intel's with the microcode against Downfall.

namespace tokenmill::cpu {
namespace {

template <typename Number, int... Lanes>
TOKENMILL_INLINE Words gather(const uint32_t* book, const Number& number,
                              std::integer_sequence<int, Lanes...> /*lanes*/) {
  return Words{book[number(Lanes)]...};
}

/// From numbers of a byte each. Loads are what limits this, so one serves two lanes.
TOKENMILL_INLINE Words gather_by_bytes(const uint32_t* book, const std::byte* numbers) {
  const auto number = [&](int lane) TOKENMILL_INLINE_LAMBDA {
    uint32_t pair = load<uint16_t>(numbers + lane / 2 * 2);
    asm("" : "+r"(pair));
    return lane % 2 == 0 ? pair & 0xff : pair >> 8;
  };
  return gather(book, number, std::make_integer_sequence<int, kLanes>());
}

/// The numbers of a group's entries in 16 bits, as [block][output % 2][entry][output / 2].
using WideEntries = Words[kBlockSteps][2][kParts];

/// From WideEntries, where `numbers` is the first lane's.
TOKENMILL_INLINE Words gather_by_shorts(const uint32_t* book, const std::byte* numbers) {
  const auto number = [&](int lane) TOKENMILL_INLINE_LAMBDA {
    return load<uint16_t>(numbers + lane % 2 * kPlaneBytes + lane / 2 * 2);
  };
  return gather(book, number, std::make_integer_sequence<int, kLanes>());
}

template <int TopBits>
[[gnu::noinline]] void widen_entries(const std::byte* tops, WideEntries& wide) {
  constexpr uint32_t kLowBytes = 0x00ff00ff;
  for (int part = 0; part < kParts; ++part) {
    const auto plane = [&](int i) TOKENMILL_INLINE_LAMBDA {
      return load<Words>(tops + i * kPlaneBytes + part * kVectorBytes);
    };
    TOKENMILL_UNROLL
    for (int block = 0; block < kBlockSteps; ++block) {
      const Words top = unpack_step(TopBits, block, plane);
      const Words low = plane(TopBits + block);
      wide[block][0][part] = (low & kLowBytes) | as<Words>(as<Shorts>(top) << 8);
      wide[block][1][part] = as<Words>(as<Shorts>(low) >> 8) | (top & ~kLowBytes);
    }
  }
}

}  // namespace
}  // namespace tokenmill::cpu
