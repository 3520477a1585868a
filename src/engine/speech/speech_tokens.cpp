#include "engine/speech/speech_tokens.h"

#include <algorithm>
#include <iterator>

#include "base/error.h"
#include "base/json.h"
#include "engine/speech/languages.h"
#include "formats/json_fields.h"

namespace tokenmill {
namespace {

/// "en" for "<|en|>" or "en".
std::string_view without_token_marks(std::string_view text) {
  return text.starts_with("<|") && text.ends_with("|>") ? text.substr(2, text.size() - 4) : text;
}

/// None if any is not the model's: a distilled model may still list its teacher's.
std::vector<HeadPlace> read_alignment_heads(const std::filesystem::path& file,
                                            const ModelConfig& decoder) {
  const auto is_below = [](const Json& number, int end) {
    return number.is_number_unsigned() && number < end;
  };
  const Json settings = read_json_file(file);
  std::vector<HeadPlace> heads;
  if (!settings.contains("alignment_heads")) return heads;
  for (const Json& pair : settings["alignment_heads"]) {
    if (!pair.is_array() || pair.size() != 2 || !is_below(pair[0], decoder.layers) ||
        !is_below(pair[1], decoder.heads) || std::ssize(heads) == decoder.layers * decoder.heads) {
      return {};
    }
    heads.push_back({pair[0].get<int>(), pair[1].get<int>()});
  }
  return heads;
}

}  // namespace

SpeechTokens SpeechTokens::read(const std::filesystem::path& folder, const Tokenizer& tokenizer,
                                const WhisperConfig& config) {
  TokenId last = -1;
  const auto next_special = [&](std::string_view spelling) {
    while (++last < std::min(tokenizer.size(), config.decoder.vocab_size - 1)) {
      if (tokenizer.token_bytes(last) == spelling) return last;
    }
    fail("{}: the tokenizer lacks {}, or has it where Whisper's does not", folder.string(),
         spelling);
  };
  SpeechTokens tokens{.vocab_size = config.decoder.vocab_size,
                      .context = config.decoder.max_positions,
                      .end = next_special("<|endoftext|>"),
                      .start = next_special("<|startoftranscript|>"),
                      .translate = next_special("<|translate|>"),
                      .transcribe = next_special("<|transcribe|>"),
                      .previous = next_special("<|startofprev|>"),
                      .no_timestamps = next_special("<|notimestamps|>")};
  // Its spelling varies.
  tokens.no_speech = tokens.no_timestamps - 1;
  tokens.first_timestamp = tokens.no_timestamps + 1;

  std::filesystem::path file = folder / "generation_config.json";
  if (!std::filesystem::exists(file)) file = folder / "config.json";
  const JsonFields settings = JsonFields::read(file);
  tokens.alignment_heads = read_alignment_heads(file, config.decoder);
  const auto known_tokens = [&](std::string_view key) {
    std::vector<TokenId> known;
    for (const int64_t id : settings.integers(key)) {
      if (id >= 0 && id < tokens.vocab_size) known.push_back(static_cast<TokenId>(id));
    }
    return known;
  };
  tokens.suppressed = known_tokens("suppress_tokens");
  tokens.suppressed_at_first = known_tokens("begin_suppress_tokens");
  if (const auto index = settings.integer("max_initial_timestamp_index")) {
    tokens.max_initial_timestamp = std::clamp<int64_t>(*index, 0, tokens.vocab_size);
  }
  // The English models have the languages' tokens too, in a vocabulary that is one shorter.
  constexpr int kEnglishVocabulary = 51864;
  if (settings.boolean("is_multilingual").value_or(tokens.vocab_size != kEnglishVocabulary)) {
    for (TokenId id = tokens.first_language(); id < tokens.translate; ++id) {
      tokens.languages.emplace_back(without_token_marks(tokenizer.token_bytes(id)));
    }
    const std::string language =
        speech_language_code(without_token_marks(settings.string("language").value_or("")));
    if (std::ranges::count(tokens.languages, language) > 0) tokens.default_language = language;
  }
  return tokens;
}

std::vector<TokenId> speech_prompt_tokens(std::string_view prompt, const Tokenizer& tokenizer,
                                          const SpeechTokens& tokens) {
  constexpr std::string_view kBlanks = " \t\r\n";
  constexpr size_t kMostBytes = 16 << 10;
  prompt = prompt.substr(0, prompt.find_last_not_of(kBlanks) + 1);
  if (prompt.empty()) return {};
  prompt.remove_prefix(prompt.size() - std::min(prompt.size(), kMostBytes));
  prompt.remove_prefix(prompt.find_first_not_of(kBlanks));

  std::vector<TokenId> text;
  const auto encode = [&](std::string_view part) {
    return tokenizer.encode(part, {.add_special = false, .parse_special = false});
  };
  for (const TokenId token : encode(" " + std::string(prompt))) {
    if (tokens.is_text(token)) {
      text.push_back(token);
      continue;
    }
    // Timestamps are not marked as special, so their spellings were read as tokens.
    const std::string_view spelling = tokenizer.token_bytes(token);
    for (const std::string_view part : {spelling.substr(0, 2), spelling.substr(2)}) {
      std::ranges::copy(encode(part), std::back_inserter(text));
    }
  }
  const auto kept = std::min<int64_t>(std::ssize(text), tokens.context / 2 - 1);
  text.erase(text.begin(), text.end() - kept);
  text.insert(text.begin(), tokens.previous);
  return text;
}

}  // namespace tokenmill
