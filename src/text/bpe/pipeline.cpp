#include "text/bpe/pipeline.h"

#include <algorithm>
#include <array>
#include <exception>

#include "text/detokenizer.h"

namespace tokenmill::bpe {
namespace {

/// Ends the pipeline once EncodeOptions::keep_first is met.
struct EnoughTokens : std::exception {};

StringTable bytes_of_tokens(const Pipeline& pipeline) {
  const Vocabulary& vocabulary = pipeline.rules.vocabulary;
  const Spelling& spelling = pipeline.spelling;
  StringTable table;
  for (TokenId token = 0; token < vocabulary.size(); ++token) {
    table.push_back(spelling.bytes_of(vocabulary.piece(token)));
  }
  for (const AddedToken& token : pipeline.added_tokens) {
    // Added tokens are written plainly, not in the byte-level alphabet.
    table.set(token.id, spelling.byte_level ? token.content : spelling.bytes_of(token.content));
  }
  return table;
}

std::vector<bool> special_flags(const Pipeline& pipeline, size_t size) {
  std::vector<bool> special(size);
  for (const AddedToken& token : pipeline.added_tokens) special[token.id] = token.special;
  return special;
}

std::unique_ptr<const WordModel> make_word_model(WordRules rules,
                                                 const std::vector<bool>& special) {
  if (rules.algorithm == Algorithm::word_piece) return make_word_piece(rules, special);
  if (rules.algorithm == Algorithm::unigram) return make_unigram(std::move(rules), special);
  return make_bpe(std::move(rules), special);
}

class PipelineTokenizer final : public Tokenizer {
 public:
  explicit PipelineTokenizer(Pipeline pipeline)
      : pipeline_(std::move(pipeline)),
        bytes_(bytes_of_tokens(pipeline_)),
        special_(special_flags(pipeline_, bytes_.size())),
        words_(make_word_model(std::move(pipeline_.rules), special_)) {
    std::vector<AddedToken> raw;
    std::vector<AddedToken> normalized;
    for (AddedToken& token : pipeline_.added_tokens) {
      pipeline_.infill.recognize(token.content, token.id);
      if (token.normalized) token.content = normalize({token.content}).text;
      (token.normalized ? normalized : raw).push_back(std::move(token));
    }
    raw_tokens_ = AddedTokenFinder(std::move(raw));
    normalized_tokens_ = AddedTokenFinder(std::move(normalized));

    for (const TokenId token : encode("", {})) check_frame_token(token);
    for (const TokenId token : pipeline_.framing.apply({}, {}, {}).tokens) check_frame_token(token);
  }

  std::vector<TokenId> encode(std::string_view text, EncodeOptions options) const override {
    std::vector<TokenId> tokens;
    try {
      append_tokens({std::string(text)}, options, tokens);
    } catch (const EnoughTokens&) {
      tokens.resize(*options.keep_first);
    }
    return options.add_special ? pipeline_.framing.apply(tokens).tokens : tokens;
  }

  std::vector<TokenId> encode_prompt(const Prompt& prompt, EncodeLimits limits) const override {
    MarkedText input{prompt.text, std::string(prompt.text.size(), ' ')};
    for (const ByteRange& range : prompt.user_text) {
      const size_t end = std::min(range.end, input.marks.size());
      for (size_t at = range.begin; at < end; ++at) input.marks[at] = MarkedText::kUserMark;
    }
    std::vector<TokenId> tokens;
    append_tokens(std::move(input), {.limits = limits}, tokens);
    return tokens;
  }

  std::string decode(std::span<const TokenId> tokens, bool skip_special) const override {
    Detokenizer detokenizer(*this, skip_special, true);
    std::string text;
    for (const TokenId token : tokens) text += detokenizer.push(token);
    return text + detokenizer.finish();
  }

  std::string_view token_bytes(TokenId token) const override {
    return token >= 0 && token < size() ? bytes_[token] : std::string_view();
  }

  const Framing& framing() const override { return pipeline_.framing; }
  int size() const override { return static_cast<int>(bytes_.size()); }
  bool is_special(TokenId token) const override {
    return token >= 0 && token < size() && special_[token];
  }
  std::optional<TokenId> bos() const override { return pipeline_.bos; }
  std::optional<TokenId> eos() const override { return pipeline_.eos; }
  InfillTokens infill_tokens() const override { return pipeline_.infill; }
  bool strips_leading_space() const override { return pipeline_.spelling.strip_leading_space; }
  bool has_byte_fallback() const override { return pipeline_.spelling.byte_fallback; }

 private:
  void check_frame_token(TokenId token) const {
    if (token >= size()) fail("the id {} that is put around texts is not a token", token);
  }

  MarkedText normalize(MarkedText text) const {
    for (const Normalizer& normalizer : pipeline_.normalizers) normalizer(text);
    return text;
  }

  void append_tokens(MarkedText input, const EncodeOptions& options,
                     std::vector<TokenId>& out) const {
    const bool parse_special = options.parse_special;
    const EncodeLimits& limits = options.limits;
    const auto check_limits = [&] {
      if (options.keep_first && out.size() > *options.keep_first) throw EnoughTokens();
      if (out.size() > limits.tokens) throw TooManyTokens(limits.tokens);
      limits.check_cancelled();
    };
    EncodeLimits word_limits = limits;
    if (options.keep_first) word_limits.tokens = SIZE_MAX;
    const WordEncoder encode_word = words_->encoder(word_limits);
    WordSink sink = [&](Word word) {
      encode_word(word.text, out);
      check_limits();
    };
    const std::vector<PreTokenizer>& steps = pipeline_.pre_tokenizers;
    for (size_t i = steps.size(); i-- > 0;) {
      sink = [step = &steps[i], next = std::move(sink)](Word word) { (*step)(word, next); };
    }

    const auto on_token = [&](TokenId token) {
      out.push_back(token);
      check_limits();
    };
    const auto on_raw_text = [&](ByteRange raw) {
      const MarkedText normal = normalize(input.slice(raw));
      const auto on_normal_text = [&](ByteRange part) {
        sink({std::string_view(normal.text).substr(part.begin, part.end - part.begin),
              raw.begin == 0 && part.begin == 0});
      };
      normalized_tokens_.split(normal, parse_special, on_normal_text, on_token);
    };
    repair_utf8(input);
    raw_tokens_.split(input, parse_special, on_raw_text, on_token);
  }

  Pipeline pipeline_;  ///< Its rules and added tokens have moved to the members below.
  StringTable bytes_;
  std::vector<bool> special_;
  std::unique_ptr<const WordModel> words_;
  AddedTokenFinder raw_tokens_;
  AddedTokenFinder normalized_tokens_;
};

}  // namespace

std::shared_ptr<const Tokenizer> make_tokenizer(Pipeline pipeline) {
  // Some files do not call these markers of Gemma, DeepSeek and gpt-oss special, which would let a
  // message forge them.
  constexpr auto kTurnMarkers = std::to_array<std::string_view>(
      {"<start_of_turn>", "<end_of_turn>", "<|channel>", "<channel|>", "<|tool_call>",
       "<tool_call|>", "<|tool_response>", "<tool_response|>", "<|\"|>", "<｜User｜>",
       "<｜Assistant｜>", "<|start|>", "<|channel|>", "<|message|>", "<|constrain|>"});
  for (AddedToken& token : pipeline.added_tokens) {
    token.special = token.special || std::ranges::count(kTurnMarkers, token.content) > 0;
  }
  return std::make_shared<const PipelineTokenizer>(std::move(pipeline));
}

}  // namespace tokenmill::bpe
