#include "engine/speech/word_times.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <limits>

#include "text/detokenizer.h"

namespace tokenmill {
namespace {

/// For each token, a value for each of the encoder's rows.
using TokenScores = std::vector<std::vector<float>>;

/// Gives each row a mean of 0 and a variance of 1 over the tokens.
void standardise_rows(TokenScores& scores, int rows) {
  const auto count = static_cast<double>(scores.size());
  for (int row = 0; row < rows; ++row) {
    double mean = 0;
    for (const std::vector<float>& token : scores) mean += token[row] / count;
    double squares = 0;
    for (const std::vector<float>& token : scores) {
      squares += (token[row] - mean) * (token[row] - mean);
    }
    const double factor = squares > 0 ? std::sqrt(count / squares) : 0;
    for (std::vector<float>& token : scores) {
      token[row] = static_cast<float>((token[row] - mean) * factor);
    }
  }
}

/// Of the seven values around `row`, mirrored at the ends.
float median_around(const float* values, int rows, int row) {
  constexpr int kReach = 3;
  if (rows <= kReach) return values[row];
  std::array<float, 2 * kReach + 1> near{};
  for (int i = -kReach; i <= kReach; ++i) {
    near[i + kReach] = values[rows - 1 - std::abs(rows - 1 - std::abs(row + i))];
  }
  std::ranges::nth_element(near, near.begin() + kReach);
  return near[kReach];
}

/// Where the best path from the first token and row to the last of both reaches each token.
std::vector<int> warp_tokens(const TokenScores& scores, int rows) {
  enum class From : uint8_t { both, token, row };
  constexpr float kUnreachable = std::numeric_limits<float>::infinity();
  std::vector<From> moves(scores.size() * rows);
  // Costs of the token before and of this one, after a column for the start.
  std::vector<float> before(rows + 1, kUnreachable);
  std::vector<float> costs(rows + 1);
  before[0] = 0;
  for (size_t token = 0; token < scores.size(); ++token, before.swap(costs)) {
    costs[0] = kUnreachable;
    for (int row = 0; row < rows; ++row) {
      const std::array ways = {before[row], before[row + 1], costs[row]};
      From from = From::row;
      if (ways[0] < ways[1] && ways[0] < ways[2]) from = From::both;
      if (ways[1] < ways[0] && ways[1] < ways[2]) from = From::token;
      moves[token * rows + row] = from;
      costs[row + 1] = ways[static_cast<int>(from)] - scores[token][row];
    }
  }
  std::vector<int> reached(scores.size());
  for (int token = static_cast<int>(scores.size()) - 1, row = rows - 1; token >= 0 && row >= 0;) {
    reached[token] = row;
    const From from = moves[token * rows + row];
    if (from != From::row) --token;
    if (from != From::token) --row;
  }
  return reached;
}

bool is_only_punctuation(std::string_view text) {
  constexpr std::string_view kMarks = " !\"'(),-.:;?[]{}¡«»¿–—‘’“”…、。「」！（），：；？";
  for (size_t first = 0, end = 0; first < text.size(); first = end) {
    for (end = first + 1; end < text.size() && (text[end] & 0xC0) == 0x80;) ++end;
    if (kMarks.find(text.substr(first, end - first)) == std::string_view::npos) return false;
  }
  return true;
}

}  // namespace

std::vector<int> token_end_frames(const AttentionTrace& trace, int first_position, int count,
                                  int frames) {
  constexpr int kRowFrames = kWindowFrames / kWindowRows;
  const int rows = std::max(1, frames / kRowFrames);
  TokenScores scores(count, std::vector<float>(rows));
  for (int head = 0; head < trace.heads(); ++head) {
    TokenScores weights(count);
    for (int token = 0; token < count; ++token) {
      weights[token] = trace.weights(head, first_position + token);
    }
    standardise_rows(weights, rows);
    for (int token = 0; token < count; ++token) {
      for (int row = 0; row < rows; ++row) {
        scores[token][row] += median_around(weights[token].data(), rows, row);
      }
    }
  }
  // A token's query looks at the sound of the next one, so it starts where the token ends.
  std::vector<int> ends = warp_tokens(scores, rows);
  for (int& end : ends) end *= kRowFrames;
  return ends;
}

std::vector<WordSpan> split_words(std::span<const TokenId> tokens, std::string_view language,
                                  const SpeechTokens& special, const Tokenizer& tokenizer) {
  constexpr std::array<std::string_view, 6> kUnspaced = {"ja", "lo", "my", "th", "yue", "zh"};
  const bool has_spaces = std::ranges::count(kUnspaced, language) == 0;
  Detokenizer detokenizer(tokenizer, true, false);
  std::vector<WordSpan> words;
  bool awaits_word = false;  // The last has only opening punctuation so far.
  for (int i = 0, first = -1; i < std::ssize(tokens); ++i) {
    if (!special.is_text(tokens[i])) continue;
    if (first < 0) first = i;
    const std::string text = detokenizer.push(tokens[i]);
    if (text.empty()) continue;
    const bool is_mark = is_only_punctuation(text);
    const bool starts = text.starts_with(' ') || (!has_spaces && !is_mark);
    if (words.empty() || (starts && !awaits_word)) {
      words.push_back({.first_token = first, .last_token = i});
      awaits_word = true;
    }
    words.back().text += text;
    first = -1;
    if (is_mark) continue;
    words.back().last_token = i;
    awaits_word = false;
  }
  // As a question mark after a space is, in French.
  if (awaits_word && words.size() > 1) {
    words.end()[-2].text += words.back().text;
    words.pop_back();
  }
  if (!words.empty()) words.back().text += detokenizer.finish();
  return words;
}

}  // namespace tokenmill
