#include "text/bpe/json_tables.h"

#include <array>

#include "base/json.h"

namespace tokenmill::bpe {
namespace {

class TableExtractor final : public nlohmann::json_sax<Json> {
 public:
  JsonTables take() { return std::move(tables_); }

  bool null() override { return scalar("null"); }
  bool boolean(bool value) override { return scalar(value ? "true" : "false"); }
  bool number_integer(int64_t value) override {
    return number(static_cast<double>(value), std::to_string(value));
  }
  bool number_float(double value, const std::string& text) override { return number(value, text); }
  bool binary(binary_t& /*value*/) override { return false; }
  bool start_object(size_t /*size*/) override { return open('{'); }
  bool end_object() override { return close('}'); }
  bool start_array(size_t /*size*/) override { return open('['); }
  bool end_array() override { return close(']'); }

  bool number_unsigned(uint64_t value) override {
    if (table_ != Table::vocab) return number(static_cast<double>(value), std::to_string(value));
    if (value >= kMaxTokens) fail("the token id {} is over the limit of {}", value, kMaxTokens - 1);
    tables_.pieces.set(value, piece_);
    return true;
  }

  bool string(std::string& value) override {
    if (awaits_entry(0)) {
      if (tables_.pieces.size() == kMaxTokens) fail("it has over {} tokens", kMaxTokens);
      tables_.pieces.push_back(value);
      return true;
    }
    if (table_ != Table::merges) return scalar(dump_json(value));
    (depth_ == kTableDepth ? tables_.merges : tables_.merge_parts).push_back(value);
    return true;
  }

  bool key(std::string& name) override {
    if (table_ == Table::vocab) {
      piece_.swap(name);
      return true;
    }
    if (depth_ < kTableDepth) path_[depth_ - 1] = name;
    tables_.rest += dump_json(name) + ':';
    return true;
  }

  bool parse_error(size_t position, const std::string& /*token*/,
                   const nlohmann::detail::exception& /*error*/) override {
    fail("not valid JSON at byte {}", position);
  }

 private:
  enum class Table : uint8_t { none, vocab, scored_vocab, merges };
  static constexpr size_t kTableDepth = 3;

  [[noreturn]] void refuse_entry() const {
    if (table_ == Table::scored_vocab) fail("each of model.vocab must be a token and its score");
    fail("{}", table_ == Table::vocab ? "model.vocab must map each token to an id"
                                      : "each of model.merges must be two tokens");
  }

  /// Whether a scored piece is open and has this many entries so far.
  bool awaits_entry(size_t count) const {
    return table_ == Table::scored_vocab && depth_ > kTableDepth &&
           entries() == pair_start_ + count;
  }

  /// Of all the pairs in the open table.
  size_t entries() const {
    if (table_ == Table::merges) return tables_.merge_parts.size();
    return tables_.pieces.size() + tables_.scores.size();
  }

  bool number(double value, std::string_view text) {
    if (!awaits_entry(1)) return scalar(text);
    tables_.scores.push_back(value);
    return true;
  }

  bool scalar(std::string_view text) {
    if (table_ != Table::none) refuse_entry();
    tables_.rest += text;
    if (depth_ > 0) tables_.rest += ',';
    return true;
  }

  bool open(char bracket) {
    if (++depth_ > kMaxJsonDepth) fail("nested deeper than {} levels", kMaxJsonDepth);
    if (table_ != Table::none) {
      if (table_ == Table::vocab || bracket != '[' || depth_ > kTableDepth + 1) refuse_entry();
      pair_start_ = entries();
      return true;
    }
    tables_.rest += bracket;
    if (depth_ < kTableDepth) path_[depth_ - 1].clear();
    if (depth_ == kTableDepth && path_[0] == "model") {
      if (path_[1] == "vocab") table_ = bracket == '{' ? Table::vocab : Table::scored_vocab;
      if (path_[1] == "merges" && bracket == '[') table_ = Table::merges;
    }
    return true;
  }

  bool close(char bracket) {
    if (--depth_ >= kTableDepth && table_ != Table::none) {
      if (entries() != pair_start_ + 2) refuse_entry();
      return true;
    }
    table_ = Table::none;
    if (tables_.rest.back() == ',') tables_.rest.pop_back();
    return scalar({&bracket, 1});
  }

  JsonTables tables_;
  size_t depth_ = 0;
  std::array<std::string, kTableDepth - 1> path_;
  Table table_ = Table::none;
  std::string piece_;
  size_t pair_start_ = 0;
};

}  // namespace

Vocabulary JsonTables::take_vocabulary() {
  if (pieces.size() == 0) fail("model.vocab is missing or empty");
  if (merges.size() > 0 && merge_parts.size() > 0) fail("model.merges mixes strings and pairs");
  Vocabulary vocabulary(std::move(pieces), merges.size() + (merge_parts.size() / 2));
  for (size_t i = 0; i < merges.size(); ++i) {
    if (!merges[i].starts_with("#version")) vocabulary.add_merge(merges[i]);
  }
  for (size_t i = 0; i < merge_parts.size(); i += 2) {
    vocabulary.add_merge(merge_parts[i], merge_parts[i + 1]);
  }
  return vocabulary;
}

JsonTables extract_json_tables(std::string_view text) {
  if (text.starts_with("version https://git-lfs")) fail("this is a Git LFS pointer, not the file");
  TableExtractor extractor;
  Json::sax_parse(text, &extractor);
  return extractor.take();
}

}  // namespace tokenmill::bpe
