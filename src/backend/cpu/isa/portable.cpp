// Runs on any processor, in whatever 128-bit vectors the compiler has for it. It is also the
// statement of what each primitive means.

#define TOKENMILL_VECTOR_BYTES 16
// Multiplying takes so long here that code of each type's own would gain little.
#define TOKENMILL_SHARE_PRODUCTS
#include "backend/cpu/kernels/vectors.h"
#include "formats/half.h"

namespace tokenmill::cpu {
namespace {

// Rows and panels per register tile. A rotated product keeps no float sums beside its integer ones.
constexpr int kIntegerRows = 2;
constexpr int kRotatedRows = 2;
constexpr int kIntegerPanels = 1;
constexpr int kFloatRows = 2;

constexpr int kRegisters = 16;

/// Whether dot() reads weight codes as signed bytes.
constexpr bool kSignedCodes = false;

/// Whether fma() rounds only once.
constexpr bool kFusedFma = false;

template <typename Vector, typename Stored, typename Convert>
TOKENMILL_INLINE Vector load_converted(const void* source, const Convert& convert) {
  Stored stored[kLanes];
  std::memcpy(stored, source, sizeof(stored));
  return Vector{convert(stored[0]), convert(stored[1]), convert(stored[2]), convert(stored[3])};
}

/// Makes the compiler produce the value here, so that it keeps a kernel's order and registers.
template <typename Vector>
TOKENMILL_INLINE Vector pinned(Vector value) {
#if defined(__x86_64__)
  asm volatile("" : "+x"(value));
#elif defined(__aarch64__)
  asm volatile("" : "+w"(value));
#endif
  return value;
}

/// a * b + c, fused where the processor can.
TOKENMILL_INLINE Floats fma(Floats a, Floats b, Floats c) {
  return a * b + c;
}

/// Both give `b` where `a` is NaN.
TOKENMILL_INLINE Floats max(Floats a, Floats b) {
  return a > b ? a : b;
}

TOKENMILL_INLINE Floats min(Floats a, Floats b) {
  return a < b ? a : b;
}

TOKENMILL_INLINE Ints load_int8(const int8_t* source) {
  return load_converted<Ints, int8_t>(source, [](int32_t value) { return value; });
}

TOKENMILL_INLINE Floats load_halves(const void* source) {
  const Words bits = load_converted<Words, uint16_t>(source, [](uint32_t value) { return value; });
  const Words moved = (bits & 0x8000U) << 16 | (bits & 0x7fffU) << 13;
  return (bits & 0x7c00U) == 0x7c00U ? as<Floats>(moved | 0x7f800000U)
                                     : as<Floats>(moved) * 0x1p112F;
}

TOKENMILL_INLINE void store_halves(void* target, Floats values) {
  for (int lane = 0; lane < kLanes; ++lane) {
    store(static_cast<std::byte*>(target) + 2 * lane, float_to_half(values[lane]));
  }
}

/// Narrows a block's 32 codes to bytes.
TOKENMILL_INLINE void store_block_codes(int8_t* target, const Ints* codes) {
  for (int i = 0; i < kBlockInputs; ++i)
    target[i] = static_cast<int8_t>(codes[i / kLanes][i % kLanes]);
}

/// Replaces each byte, which is below 16, by that entry of a table.
[[gnu::noinline]] Words look_up(const uint8_t* table, Words codes) {
  using Bytes [[gnu::vector_size(kVectorBytes)]] = uint8_t;
  auto bytes = as<Bytes>(codes);
  for (int i = 0; i < kVectorBytes; ++i) bytes[i] = table[bytes[i]];
  return as<Words>(bytes);
}

/// Adds to each lane its four codes times the four inputs of step `Step` of a block. With
/// UnsignedInputs the codes are signed; and where they always are, the inputs stay below 128.
template <int Step, bool UnsignedInputs = false>
TOKENMILL_INLINE Ints dot(Ints sums, Words codes, const int8_t* inputs) {
  using SignedShorts [[gnu::vector_size(kVectorBytes)]] = int16_t;
  const auto four = as<Words>(splat(load<int32_t>(inputs + 4 * Step)));
  const Words from_zero = UnsignedInputs ? four : codes;
  const auto with_sign = as<SignedShorts>(UnsignedInputs ? codes : four);
  const auto even = as<Ints>(as<SignedShorts>(from_zero & 0x00ff00ffU) * (with_sign << 8 >> 8));
  const auto odd = as<Ints>(as<SignedShorts>(from_zero >> 8 & 0x00ff00ffU) * (with_sign >> 8));
  return sums + (even << 16 >> 16) + (even >> 16) + (odd << 16 >> 16) + (odd >> 16);
}

}  // namespace
}  // namespace tokenmill::cpu

#include "backend/cpu/isa/wide_sums.h"
// The kernels come last: they are written in the primitives above.
#include "backend/cpu/kernels/table.h"

constinit const tokenmill::cpu::Kernels tokenmill::cpu::kPortableKernels = kernel_table("portable");
