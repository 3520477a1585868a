#include "engine/text_stream.h"

#include <gmock/gmock.h>

#include <random>

namespace tokenmill {
namespace {

/// Token i stands for piece i, and is special if it is "<end>".
class PieceTokenizer final : public Tokenizer {
 public:
  explicit PieceTokenizer(std::vector<std::string> pieces) : pieces_(std::move(pieces)) {}

  std::vector<TokenId> encode(std::string_view, EncodeOptions) const override { return {}; }
  std::vector<TokenId> encode_prompt(const Prompt&, EncodeLimits) const override { return {}; }
  std::string decode(std::span<const TokenId>, bool) const override { return {}; }
  std::string_view token_bytes(TokenId token) const override { return pieces_[token]; }
  int size() const override { return static_cast<int>(pieces_.size()); }
  bool is_special(TokenId token) const override { return pieces_[token] == "<end>"; }
  std::optional<TokenId> bos() const override { return {}; }
  std::optional<TokenId> eos() const override { return {}; }
  bool strips_leading_space() const override { return true; }

 private:
  std::vector<std::string> pieces_;
};

using StreamResult = std::tuple<std::string, int, FinishReason>;

/// Streams the pieces in updates of every size, and expects one result from all of them.
StreamResult streamed(const std::vector<std::string>& pieces, const TextOptions& options,
                      FinishReason finish = FinishReason::length) {
  const PieceTokenizer tokenizer(pieces);
  std::vector<StreamResult> results;
  for (int size = 1; size <= tokenizer.size(); ++size) {
    TextStream stream(tokenizer, options);
    auto& [text, count, reason] = results.emplace_back();
    GenerationUpdate update;
    for (TokenId token = 0; token < tokenizer.size(); ++token) {
      update.tokens.push_back({.token = token});
      if (token == tokenizer.size() - 1) update.finish = finish;
      if (std::ssize(update.tokens) < size && !update.finish) continue;
      const TextDelta delta = stream.feed(std::exchange(update, {}));
      text += delta.text;
      count += delta.tokens;
      reason = delta.finish.value_or(reason);
    }
    EXPECT_TRUE(stream.finished());
    EXPECT_EQ(stream.token_count(), count);
  }
  EXPECT_THAT(results, testing::Each(results[0]));
  return results[0];
}

TEST(TextStream, MatchesStopsAcrossAndInsideTokens) {
  const std::vector<std::string> counting = {"1, 2", ", 3", ",", " 4, 5", ", 6"};
  EXPECT_EQ(streamed(counting, {.stop = {"3, 4"}}), StreamResult("1, 2, ", 4, FinishReason::stop));
  EXPECT_EQ(streamed(counting, {.stop = {"3, 4"}, .include_stop_str_in_output = true}),
            StreamResult("1, 2, 3, 4", 4, FinishReason::stop));
  EXPECT_EQ(streamed(counting, {.stop = {"", "6!"}}),
            StreamResult("1, 2, 3, 4, 5, 6", 5, FinishReason::length));
  EXPECT_EQ(streamed(counting, {.stop = {","}, .min_tokens = 3}),
            StreamResult("1, 2, 3, 4", 4, FinishReason::stop));
}

TEST(TextStream, HoldsPartsOfCharacters) {
  EXPECT_EQ(streamed({"a\xE2", "\x82", "\xAC", "b"}, {.stop = {"\xE2\x82\xAC"}}),
            StreamResult("a", 3, FinishReason::stop));
  EXPECT_EQ(streamed({"a", "\xE2"}, {}), StreamResult("a\xEF\xBF\xBD", 2, FinishReason::length));
}

TEST(TextStream, LeavesOutTheTokenThatStops) {
  const std::vector<std::string> pieces = {" a", "<end>", "b", "."};
  const FinishReason stop = FinishReason::stop;
  EXPECT_EQ(streamed(pieces, {.stop = {"bc"}}, stop), StreamResult("ab", 4, stop));
  EXPECT_EQ(streamed(pieces, {.skip_special_tokens = false, .continues_prompt = true}, stop),
            StreamResult(" a<end>b", 4, stop));
  EXPECT_EQ(streamed(pieces, {.include_stop_str_in_output = true}, stop),
            StreamResult("ab.", 4, stop));
}

TEST(StopMatcher, AgreesWithAPlainSearch) {
  std::mt19937 random(1);
  const auto word = [&](size_t length) {
    std::string text(length, 'a');
    for (char& letter : text) letter = random() % 3 == 0 ? 'b' : 'a';
    return text;
  };
  for (int round = 0; round < 2000; ++round) {
    const std::vector<std::string> stops = {word(2 + random() % 6), word(3 + random() % 6)};
    StopMatcher matcher(stops, false);
    std::string text;
    std::string out;
    while (text.size() < 30 && !matcher.match()) {
      const std::string piece = word(random() % 5);
      text += piece;
      matcher.push(piece, true, out);
    }
    matcher.flush(out);
    std::pair first(std::string::npos, std::string::npos);  // Its end and its start.
    for (const std::string& stop : stops) {
      const size_t start = text.find(stop);
      if (start != std::string::npos) first = std::min(first, {start + stop.size(), start});
    }
    ASSERT_EQ(out, text.substr(0, first.second));
    ASSERT_EQ(matcher.match().has_value(), first.first != std::string::npos);
    if (matcher.match()) {
      ASSERT_EQ(out + *matcher.match(), text.substr(0, first.first));
    }
  }
}

TEST(StopMatcher, HoldsBackOnlyWhatMayStillMatch) {
  const std::string run(200'000, 'a');
  StopMatcher matcher({run + "b"}, false);
  std::string out;
  for (size_t i = 0; i < 2 * run.size(); ++i) matcher.push("a", true, out);
  EXPECT_EQ(out.size(), run.size());
  matcher.push("c", true, out);
  EXPECT_EQ(out.size(), 2 * run.size() + 1);
}

}  // namespace
}  // namespace tokenmill
