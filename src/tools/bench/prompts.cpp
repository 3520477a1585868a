#include "tools/bench/prompts.h"

#include <algorithm>
#include <array>
#include <random>

#include "base/error.h"
#include "base/files.h"
#include "base/json_member.h"
#include "base/strings.h"
#include "text/utf8.h"

namespace tokenmill {
namespace {

constexpr size_t kMaxPromptFileBytes = size_t{256} << 20;

// clang-format off
constexpr auto kCommonWords = std::to_array<std::string_view>({
    "time", "year", "people", "way", "day", "man", "thing", "life", "child", "world", "school",
    "state", "family", "group", "country", "problem", "hand", "part", "place", "case", "week",
    "company", "system", "program", "question", "work", "number", "night", "point", "home", "water",
    "room", "mother", "area", "money", "story", "fact", "month", "book", "eye", "job", "word",
    "side", "kind", "head", "house", "service", "friend", "father", "power", "hour", "game", "line",
    "end", "law", "car", "city", "name", "team", "idea", "body", "back", "face", "level", "office",
    "door", "health", "person", "art", "war", "history", "party", "result", "change", "reason",
    "air", "force", "food", "music", "market", "sense", "plan", "class", "field", "road", "light",
    "paper", "space", "ground", "form", "event", "table", "tree", "river", "color", "fire", "sound"});
// clang-format on

/// Windows PowerShell writes UTF-16, always with a byte order mark.
std::string without_byte_order_mark(std::string bytes) {
  if (bytes.starts_with("\xEF\xBB\xBF")) return bytes.substr(3);
  const bool little_endian = bytes.starts_with("\xFF\xFE");
  if (!little_endian && !bytes.starts_with("\xFE\xFF")) return bytes;
  const auto unit = [&](size_t at) -> char32_t {
    const auto first = static_cast<uint8_t>(bytes[at]);
    const auto second = static_cast<uint8_t>(bytes[at + 1]);
    return little_endian ? (second * 256) + first : (first * 256) + second;
  };
  std::string text;
  for (size_t at = 2; at + 1 < bytes.size(); at += 2) {
    char32_t code = unit(at);
    if (code / 0x400 == 0xD800 / 0x400 && at + 3 < bytes.size()) {
      at += 2;
      code = 0x10000 + ((code % 0x400) * 0x400) + (unit(at) % 0x400);
    }
    append_utf8(text, code);
  }
  return text;
}

std::vector<std::string_view> prompt_lines(std::string_view text) {
  std::vector<std::string_view> lines;
  while (!text.empty()) {
    const size_t end = std::min(text.find_first_of("\r\n"), text.size());
    lines.push_back(text.substr(0, end));
    text.remove_prefix(end);
    text.remove_prefix(text.starts_with("\r\n") ? 2 : std::min<size_t>(1, text.size()));
  }
  return lines;
}

/// Whether `text` opens with `bracket` and then one of `next`, as JSON does and prose does not.
bool opens_json(std::string_view text, char bracket, std::string_view next) {
  const size_t first = text.find_first_not_of(kBlankBytes);
  if (first == std::string_view::npos || text[first] != bracket) return false;
  const size_t second = text.find_first_not_of(kBlankBytes, first + 1);
  return second != std::string_view::npos && next.find(text[second]) != std::string_view::npos;
}

LoadPrompt prompt_from_json(const Json& entry, std::string_view place) {
  const auto is_text = [](const Json& value) {
    return value.is_string() && !value.get_ref<const std::string&>().empty();
  };
  if (is_text(entry)) return {entry.get<std::string>()};
  const Json& messages = json_member(entry, "messages");
  if (messages.is_array() && !messages.empty()) return {"", dump_json(messages)};
  if (const Json& prompt = json_member(entry, "prompt"); is_text(prompt))
    return {prompt.get<std::string>()};
  // Later turns follow answers that the file does not have.
  const Json& turns = json_member(entry, "turns");
  if (turns.is_array() && !turns.empty() && is_text(turns[0])) return {turns[0].get<std::string>()};
  fail<UsageError>("{}: expected 'prompt' (text), 'messages' (a list) or 'turns' (a list of texts)",
                   place);
}

}  // namespace

std::vector<LoadPrompt> read_prompts(const std::filesystem::path& path) {
  const std::string text = without_byte_order_mark(read_file(path, kMaxPromptFileBytes));
  std::vector<LoadPrompt> prompts;
  if (opens_json(text, '[', "{\"]")) {
    for (const Json& entry : parse_json(text, path.string())) {
      prompts.push_back(
          prompt_from_json(entry, fmt::format("{}, entry {}", path.string(), prompts.size() + 1)));
    }
  } else {
    const bool is_json = path.extension() == ".jsonl" || opens_json(text, '{', "\"");
    size_t number = 0;
    for (const std::string_view line : prompt_lines(text)) {
      const std::string place = fmt::format("{}, line {}", path.string(), ++number);
      if (line.find_first_not_of(" \t") == std::string_view::npos) continue;
      if (!is_valid_utf8(line) || line.find('\0') != std::string_view::npos) {
        fail<UsageError>("{}: not UTF-8 text; save the file as UTF-8", place);
      }
      prompts.push_back(is_json ? prompt_from_json(parse_json(line, place), place)
                                : LoadPrompt{std::string(line)});
    }
  }
  if (prompts.empty()) fail<UsageError>("{} holds no prompts", path.string());
  return prompts;
}

std::string random_prompt(uint64_t seed, int index, int words) {
  constexpr int kIndexWords = 4;
  std::seed_seq seeds{seed, seed >> 32U, static_cast<uint64_t>(index)};
  std::mt19937_64 random(seeds);
  uint64_t digits = std::mt19937_64(seed)() / 2 + index;
  std::string prompt;
  for (int i = 0; i < words; ++i) {
    if (i > 0) prompt += ' ';
    prompt += kCommonWords[(i < kIndexWords ? digits : random()) % kCommonWords.size()];
    digits /= kCommonWords.size();
  }
  return prompt;
}

}  // namespace tokenmill
