#include "base/json.h"

#include <limits>
#include <unordered_map>
#include <vector>

#include "base/error.h"
#include "base/files.h"

template class nlohmann::basic_json<nlohmann::ordered_map>;

namespace tokenmill {
namespace {

/// The library's own builder searches an object once per key and copies its members as it grows,
/// which is quadratic on a vocabulary or a hostile request.
class JsonBuilder : public Json::json_sax_t {
 public:
  JsonBuilder(std::string_view source, size_t max_numbers)
      : source_(source), max_numbers_(max_numbers) {}

  Json take() { return std::move(root_); }

  bool null() override { return add(nullptr); }
  bool boolean(bool value) override { return add(value); }
  bool number_integer(int64_t value) override { return add(value); }
  bool number_unsigned(uint64_t value) override { return add(value); }
  bool number_float(double value, const std::string& /*text*/) override { return add(value); }
  bool string(std::string& value) override { return add(std::move(value)); }
  bool binary(Json::binary_t& /*value*/) override { return false; }
  bool start_object(size_t /*size*/) override { return open(); }
  bool start_array(size_t /*size*/) override { return open(); }

  bool key(std::string& name) override {
    count(kNumbersPerString);
    open_.back().keys.push_back(std::move(name));
    return true;
  }

  bool end_array() override {
    Json array = std::move(open_.back().values);
    open_.pop_back();
    return add(std::move(array));
  }

  bool end_object() override {
    auto& [keys, values] = open_.back();
    Json::object_t members;
    members.reserve(keys.size());
    std::unordered_map<std::string_view, Json*> seen;
    for (size_t i = 0; i < keys.size(); ++i) {
      Json*& slot = seen[keys[i]];
      if (slot == nullptr) slot = &members.emplace_back(keys[i], nullptr).second;
      *slot = std::move(values[i]);
    }
    open_.pop_back();
    return add(std::move(members));
  }

  bool parse_error(size_t /*position*/, const std::string& /*token*/,
                   const Json::exception& error) override {
    std::string_view cause = error.what();
    cause.remove_prefix(cause.find(' ') + 1);  // The library's error number.
    fail<UsageError>("{} is not valid JSON: {}", source_, cause.substr(0, 200));
  }

 private:
  struct Container {
    std::vector<std::string> keys;
    Json::array_t values;
  };

  bool open() {
    if (open_.size() == kMaxJsonDepth) {
      fail<UsageError>("{} is nested more than {} levels deep", source_, kMaxJsonDepth);
    }
    open_.emplace_back();
    return true;
  }

  void count(size_t numbers) {
    counted_ += numbers;
    if (counted_ <= max_numbers_) return;
    fail<UsageError>(
        "{} has too many values: it may have {} numbers, or {} strings, arrays and objects",
        source_, max_numbers_, max_numbers_ / kNumbersPerString);
  }

  bool add(Json value) {
    count(value.is_string() || value.is_structured() ? kNumbersPerString : 1);
    if (open_.empty()) {
      root_ = std::move(value);
    } else {
      open_.back().values.push_back(std::move(value));
    }
    return true;
  }

  static constexpr size_t kNumbersPerString = 8;

  std::string_view source_;
  size_t max_numbers_;
  size_t counted_ = 0;
  std::vector<Container> open_;
  Json root_;
};

std::string with_non_finite_as_null(std::string text) {
  bool quoted = false;
  for (size_t i = 0; i < text.size(); ++i) {
    if (text[i] == '"') quoted = !quoted;
    if (quoted) {
      if (text[i] == '\\') ++i;
    } else if (text[i] == '-' || text[i] == 'I' || text[i] == 'N') {
      for (const std::string_view word : {"-Infinity", "Infinity", "NaN"}) {
        if (text.compare(i, word.size(), word) == 0) text.replace(i, word.size(), "null");
      }
    }
  }
  return text;
}

}  // namespace

Json parse_json(std::string_view text, std::string_view source) {
  return parse_json(text, source, std::numeric_limits<size_t>::max());
}

Json parse_json(std::string_view text, std::string_view source, size_t max_numbers) {
  JsonBuilder builder(source, max_numbers);
  Json::sax_parse(text, &builder);
  return builder.take();
}

Json read_json_file(const std::filesystem::path& path) {
  const std::string text = with_non_finite_as_null(read_file(path, size_t{256} << 20));
  try {
    return parse_json(text, path.string());
  } catch (const UsageError& error) {
    throw Error(error.what());  // A damaged file is a failure, not a wrong call.
  }
}

std::string dump_json(const Json& value) {
  return value.dump(-1, ' ', false, Json::error_handler_t::replace);
}

}  // namespace tokenmill
