#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

// What a configuration must satisfy in every format. Errors start with `source`.
namespace tokenmill {

inline constexpr int kMaxVocabSize = 1 << 22;
inline constexpr int kMaxHiddenSize = 1 << 16;
inline constexpr int kMaxIntermediateSize = 1 << 19;
inline constexpr int kMaxLayers = 1024;
inline constexpr int kMaxHeads = 1024;
inline constexpr int kMaxHeadDim = 1024;
inline constexpr int kMaxExperts = 1024;
inline constexpr int kMaxConvWidth = 8;
inline constexpr int kMaxPositions = 1 << 24;  ///< The last that fp32 counts exactly.

/// The size called `name`, which must be present and between 1 and `limit`.
int checked_size(std::string_view source, std::string_view name, std::optional<int64_t> size,
                 int limit);

/// `value`, which must lie between `low` and `high`.
double checked_range(std::string_view source, std::string_view name, double value, double low,
                     double high);

float checked_epsilon(std::string_view source, std::string_view name, double value);

/// A multiplier or a cap.
float checked_factor(std::string_view source, std::string_view name, double value);

[[noreturn]] void fail_unsupported(std::string_view source, std::string_view feature);

}  // namespace tokenmill
