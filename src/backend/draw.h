#pragma once

#include <cstdint>
#include <span>

#include "base/token.h"

// Sampling on a device. Kernels read and write these structures as they are.
namespace tokenmill {

inline constexpr int kMaxListedTokens = 24;

/// In a batch, `kFirstDrawnToken - i` stands for the token of draw i of the step before, which the
/// host need not have seen; see Accelerator::takes_drawn_tokens().
inline constexpr TokenId kFirstDrawnToken = -2;

/// Adds `bias` to a logit, divides it by `repetition` if it is then positive and multiplies it
/// otherwise, and takes off the other two.
struct LogitEdit {
  TokenId token = 0;
  float bias = 0;
  float repetition = 1;
  float frequency = 0;
  float presence = 0;
};

/// What is wanted of one row of logits.
struct Draw {
  uint64_t noise_key = 0;
  float temperature = 0;  ///< 0 takes the first of the best tokens.
  float reach = 0;        ///< How far below the best a logit may lie; infinite without min-p.
  int32_t top_k = 0;      ///< 0 keeps every token.
  float top_p = 1;
  int32_t first_edit = 0;  ///< A row's edits name each token at most once.
  int32_t edits = 0;
  int32_t mask = -1;      ///< Where its bit for each allowed token starts in `masks`, or -1.
  TokenId given = -1;     ///< Unless negative, nothing is drawn and this token is scored.
  int32_t logprobs = -1;  ///< Unless negative, the token is scored with this many alternatives.
  int32_t favourites = 0;
};

struct Draws {
  std::span<const Draw> rows;
  std::span<const LogitEdit> edits;
  std::span<const uint32_t> masks;
};

/// The best tokens of a row, in no order.
struct TokenList {
  int32_t size;
  TokenId tokens[kMaxListedTokens];
  float values[kMaxListedTokens];
};

/// Only what its Draw asked for is written.
struct Drawn {
  TokenId token;
  float logprob;
  int32_t rank;
  TokenList top;         ///< Logprobs of the row as it was.
  TokenList favourites;  ///< Probabilities after edits and mask, at temperature 1.
};

}  // namespace tokenmill
