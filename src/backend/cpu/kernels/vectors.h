#pragma once

// The headers in this folder are compiled once per instruction set, with internal linkage. A file
// under isa/ defines TOKENMILL_VECTOR_BYTES, includes this header, supplies the primitives that
// isa/portable.cpp documents, and then includes table.h.

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <type_traits>
#include <utility>

#include "backend/cpu/instruction_sets.h"

#define TOKENMILL_INLINE [[gnu::always_inline]] inline
#define TOKENMILL_INLINE_LAMBDA __attribute__((always_inline))
#define TOKENMILL_UNROLL _Pragma("GCC unroll 16")

namespace tokenmill::cpu {
namespace {

constexpr int kVectorBytes = TOKENMILL_VECTOR_BYTES;
constexpr int kLanes = kVectorBytes / 4;
/// Vectors across a panel.
constexpr int kParts = kPanelOutputs / kLanes;

using Floats [[gnu::vector_size(kVectorBytes)]] = float;
using Ints [[gnu::vector_size(kVectorBytes)]] = int32_t;
using Shorts [[gnu::vector_size(kVectorBytes)]] = uint16_t;
using Words [[gnu::vector_size(kVectorBytes)]] = uint32_t;

template <typename To, typename From>
TOKENMILL_INLINE To as(From value) {
  return __builtin_bit_cast(To, value);
}

template <typename T = Floats>
TOKENMILL_INLINE T load(const void* source) {
  T value;
  std::memcpy(&value, source, sizeof(T));
  return value;
}

template <typename T>
TOKENMILL_INLINE void store(void* target, T value) {
  std::memcpy(target, &value, sizeof(T));
}

// Tails go through the same vector code as the rest, so they round the same way.
TOKENMILL_INLINE Floats load_first(const float* source, int count) {
  if (count >= kLanes) return load(source);
  Floats value = {};
  if (count > 0) std::memcpy(&value, source, count * sizeof(float));
  return value;
}

TOKENMILL_INLINE void store_first(float* target, Floats value, int count) {
  if (count >= kLanes) {
    store(target, value);
  } else if (count > 0) {
    std::memcpy(target, &value, count * sizeof(float));
  }
}

TOKENMILL_INLINE Floats splat(float value) {
  return value - Floats{};
}

TOKENMILL_INLINE Ints splat(int32_t value) {
  return value - Ints{};
}

TOKENMILL_INLINE Floats to_floats(Ints value) {
  return __builtin_convertvector(value, Floats);
}

template <int... Lanes>
TOKENMILL_INLINE Ints lane_numbers(std::integer_sequence<int, Lanes...> /*lanes*/) {
  return Ints{Lanes...};
}

TOKENMILL_INLINE Ints lane_numbers() {
  return lane_numbers(std::make_integer_sequence<int, kLanes>());
}

template <int Distance, typename Vector, int... Lanes>
TOKENMILL_INLINE Vector swapped(Vector value, std::integer_sequence<int, Lanes...> /*lanes*/) {
  return __builtin_shufflevector(value, value, (Lanes ^ Distance)...);
}

/// Lane i takes the value of lane i ^ Distance.
template <int Distance, typename Vector>
TOKENMILL_INLINE Vector swapped(Vector value) {
  return swapped<Distance>(value, std::make_integer_sequence<int, kLanes>());
}

template <typename Body, int... Indices>
TOKENMILL_INLINE void unroll(const Body& body, std::integer_sequence<int, Indices...> /*all*/) {
  (body(std::integral_constant<int, Indices>()), ...);
}

/// Calls `body` with each index below Count as a compile-time constant.
template <int Count, typename Body>
TOKENMILL_INLINE void unroll(const Body& body) {
  unroll(body, std::make_integer_sequence<int, Count>());
}

/// Calls `body` with `count`, from 1 to Max, as a compile-time constant. 0 calls nothing.
template <int Max, typename Body>
TOKENMILL_INLINE void with_constant(int count, const Body& body) {
  if (count == Max) {
    body(std::integral_constant<int, Max>());
  } else if constexpr (Max > 1) {
    with_constant<Max - 1>(count, body);
  }
}

TOKENMILL_INLINE constexpr int least(int a, int b) {
  return a < b ? a : b;
}

TOKENMILL_INLINE constexpr int at_least_zero(int value) {
  return value > 0 ? value : 0;
}

/// Makes the compiler load values where they are used. Hoisted out of a loop, they would only be
/// copied to the stack.
TOKENMILL_INLINE void forget_memory() {
  asm volatile("" : : : "memory");
}

/// The size of the next tile. The last two share their rows, since a thin one waits on latency.
template <int MostRows>
TOKENMILL_INLINE int next_tile(int rows_left) {
  if (rows_left > MostRows && rows_left < 2 * MostRows) return (rows_left + 1) / 2;
  return least(rows_left, MostRows);
}

template <int Bytes>
TOKENMILL_INLINE void prefetch(const std::byte* first) {
  TOKENMILL_UNROLL
  for (int at = 0; at < Bytes; at += 64) __builtin_prefetch(first + at);
}

}  // namespace
}  // namespace tokenmill::cpu
