#include "formats/gguf.h"

#include <algorithm>
#include <array>
#include <bit>
#include <charconv>
#include <cstring>
#include <fstream>

#include "base/arithmetic.h"
#include "base/error.h"
#include "formats/damage.h"

namespace tokenmill {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr std::string_view kGgufMagic = "GGUF";
constexpr uint64_t kMaxGgufEntries = 1 << 20;
constexpr uint64_t kMaxGgufArraySize = 1 << 24;
constexpr uint64_t kMaxGgufTensorValues = uint64_t{1} << 40;

/// Names for messages about the types that cannot be loaded.
std::string gguf_type_name(uint32_t number) {
  static const std::map<uint32_t, std::string_view> kNames = {
      {9, "Q8_1"}, {15, "Q8_K"}, {24, "I8"},  {25, "I16"},
      {26, "I32"}, {27, "I64"},  {28, "F64"}, {43, "F8_E4M3"}};
  const auto found = kNames.find(number);
  return found != kNames.end() ? std::string(found->second) : fmt::format("number {}", number);
}

std::string loadable_type_names() {
  std::string names;
  for (uint32_t number = 0; number <= UINT8_MAX; ++number) {
    if (const auto type = dtype_from_gguf(number)) {
      names += fmt::format("{}{}", names.empty() ? "" : ", ", info(*type).name);
    }
  }
  return names;
}

}  // namespace

// clang-format off
enum class GgufFile::Type : uint8_t {
  u8, i8, u16, i16, u32, i32, f32, boolean, string, array, u64, i64, f64
};
// clang-format on

/// Takes values off the front of a part of the file, and never reads past its end.
class GgufFile::Reader {
 public:
  Reader(const GgufFile& file, std::span<const std::byte> part) : file_(file), rest_(part) {}

  static bool is_string(Type type) { return type == Type::string; }
  static bool is_boolean(Type type) { return type == Type::boolean; }
  static bool is_number(Type type) { return !is_string(type) && !is_boolean(type); }
  static bool is_integer(Type type) {
    return is_number(type) && type != Type::f32 && type != Type::f64;
  }

  size_t position() const { return rest_.data() - file_.bytes_.data(); }

  template <typename T>
  T read() {
    T value;
    std::memcpy(&value, take(sizeof(T)).data(), sizeof(T));
    return value;
  }

  std::string_view string() { return as_text(take(read<uint64_t>())); }

  int64_t integer(Type type) {
    const auto bytes = take(width(type));
    uint64_t bits = 0;
    std::memcpy(&bits, bytes.data(), bytes.size());
    if (type == Type::i8 || type == Type::i16 || type == Type::i32 || type == Type::i64) {
      const size_t spare = 64 - bytes.size() * 8;
      return static_cast<int64_t>(bits << spare) >> spare;
    }
    return static_cast<int64_t>(std::min<uint64_t>(bits, INT64_MAX));
  }

  double number(Type type) {
    if (type == Type::f32) return read<float>();
    if (type == Type::f64) return read<double>();
    return static_cast<double>(integer(type));
  }

  uint64_t count(std::string_view what, uint64_t limit) {
    const auto count = read<uint64_t>();
    if (count > limit) damaged(fmt::format("it claims {} {}; the limit is {}", count, what, limit));
    return count;
  }

  Value value() {
    Value value{.type = type(), .is_array = false, .count = 1, .bytes = {}};
    if (value.type == Type::array) {
      value.is_array = true;
      value.type = type();
      value.count = count("elements in an array", kMaxGgufArraySize);
      if (value.type == Type::array) damaged("its metadata has an array of arrays");
    }
    const auto start = rest_;
    if (value.type == Type::string) {
      for (size_t i = 0; i < value.count; ++i) string();
    } else {
      take(value.count * width(value.type));
    }
    value.bytes = start.first(start.size() - rest_.size());
    return value;
  }

  TensorEntry tensor_entry() {
    const std::string_view name = string();
    const auto rank = read<uint32_t>();
    if (rank > 4) damaged(fmt::format("tensor {} has {} dimensions", quoted_name(name), rank));
    uint64_t columns = 1;
    uint64_t values = 1;
    for (uint32_t i = 0; i < rank; ++i) {
      const auto size = read<uint64_t>();
      if (size == 0 || size > kMaxGgufTensorValues / values) {
        damaged(fmt::format("tensor {} has a dimension of {}", quoted_name(name), size));
      }
      if (i == 0) columns = size;
      values *= size;
    }
    return {.name = name,
            .type = read<uint32_t>(),
            .rows = static_cast<int64_t>(values / columns),
            .columns = static_cast<int64_t>(columns),
            .offset = count("bytes before a tensor", kMaxGgufTensorValues * 8)};
  }

  [[noreturn]] void damaged(std::string_view cause) const {
    fail("{} is damaged: {}", file_.path().string(), cause);
  }

 private:
  static size_t width(Type type) {
    constexpr std::array<uint8_t, 13> kWidths = {1, 1, 2, 2, 4, 4, 4, 1, 0, 0, 8, 8, 8};
    return kWidths.at(static_cast<size_t>(type));
  }

  Type type() {
    const auto number = read<uint32_t>();
    if (number > static_cast<uint32_t>(Type::f64)) {
      damaged(fmt::format("its metadata has the unknown value type {}", number));
    }
    return static_cast<Type>(number);
  }

  std::span<const std::byte> take(uint64_t size) {
    if (size > rest_.size()) {
      fail_truncated(file_.path(), file_.bytes_.size(),
                     position() + std::min<uint64_t>(size, INT64_MAX));
    }
    const auto taken = rest_.first(size);
    rest_ = rest_.subspan(size);
    return taken;
  }

  const GgufFile& file_;
  std::span<const std::byte> rest_;
};

bool is_gguf(const std::filesystem::path& path) {
  std::error_code ignored;
  if (!std::filesystem::is_regular_file(path, ignored)) return false;
  if (path.extension() == ".gguf") return true;
  std::string start(kGgufMagic.size(), '\0');
  std::ifstream(path, std::ios::binary).read(start.data(), std::ssize(start));
  return start == kGgufMagic;
}

std::vector<std::string> gguf_part_names(const std::string& name) {
  const auto ending = [](int part, int count) {
    return fmt::format("-{:05}-of-{:05}.gguf", part, count);
  };
  if (name.size() < ending(0, 0).size()) return {name};
  const std::string stem = name.substr(0, name.size() - ending(0, 0).size());
  const auto number_at = [&](size_t at) {
    int number = 0;
    std::from_chars(&name[stem.size() + at], &name[stem.size() + at + 5], number);
    return number;
  };
  const int part = number_at(1);
  const int count = number_at(10);
  if (part < 1 || part > count || name != stem + ending(part, count)) return {name};
  std::vector<std::string> names;
  for (int i = 1; i <= count; ++i) names.push_back(stem + ending(i, count));
  return names;
}

GgufFile::GgufFile(std::filesystem::path path, Parts parts)
    : path_(std::move(path)), file_(std::make_unique<MappedFile>(path_)), bytes_(file_->bytes()) {
  read_header();
  if (parts == Parts::all) open_later_parts();
}

GgufFile::GgufFile(std::filesystem::path name, std::span<const std::byte> bytes)
    : path_(std::move(name)), bytes_(bytes) {
  read_header();
}

void GgufFile::read_header() {
  const std::string name = path_.string();
  reject_placeholder(path_, bytes_);
  if (!as_text(bytes_).starts_with(kGgufMagic)) fail("{} is not a GGUF file", name);

  Reader reader(*this, bytes_.subspan(kGgufMagic.size()));
  const auto version = reader.read<uint32_t>();
  if (version == 2U << 24 || version == 3U << 24) {
    fail("{} is a big-endian GGUF file; only little-endian ones are supported", name);
  }
  if (version != 2 && version != 3) {
    fail("{} has GGUF version {}; versions 2 and 3 are supported", name, version);
  }
  const uint64_t tensor_count = reader.count("tensors", kMaxGgufEntries);
  const uint64_t key_count = reader.count("metadata keys", kMaxGgufEntries);
  for (uint64_t i = 0; i < key_count; ++i) {
    const std::string_view key = reader.string();
    if (!metadata_.emplace(key, reader.value()).second) {
      reader.damaged(fmt::format("the key {} appears twice", quoted_name(key)));
    }
  }
  for (uint64_t i = 0; i < tensor_count; ++i) tensors_.push_back(reader.tensor_entry());

  const auto alignment = static_cast<size_t>(integer("general.alignment").value_or(32));
  if (!std::has_single_bit(alignment) || alignment > (1 << 30)) {
    reader.damaged(fmt::format("general.alignment is {}", alignment));
  }
  data_start_ = round_up(reader.position(), alignment);
}

void GgufFile::open_later_parts() {
  const int64_t count = integer("split.count").value_or(1);
  if (count <= 1) return;
  const std::vector<std::string> names = gguf_part_names(path().string());
  if (std::ssize(names) != count) {
    fail("{0} is one of {1} parts, which must be named NAME-00001-of-{1:05}.gguf and so on",
         path().string(), count);
  }
  if (path() != names[0])
    fail("{} is one of {} parts; name the first, {}", path().string(), count, names[0]);
  for (int part = 0; part < count; ++part) {
    if (part > 0 && !std::filesystem::exists(names[part])) {
      fail("{} is missing: the model has {} parts", names[part], count);
    }
    const GgufFile& file =
        part == 0 ? *this : *later_parts_.emplace_back(std::make_unique<GgufFile>(names[part]));
    if (file.integer("split.no") != part || file.integer("split.count") != count) {
      fail("{} is not part {} of {}, as its name says", names[part], part + 1, count);
    }
    if (part == 0) continue;
    for (const TensorEntry& entry : file.tensors_) tensors_.emplace_back(entry).part = part;
  }
  const int64_t expected = integer("split.tensors.count").value_or(std::ssize(tensors_));
  if (std::ssize(tensors_) != expected) {
    fail("the parts of {} do not belong together: they hold {} tensors, not {}", path().string(),
         tensors_.size(), expected);
  }
}

std::vector<std::filesystem::path> GgufFile::paths() const {
  std::vector<std::filesystem::path> all = {path()};
  for (const auto& part : later_parts_) all.push_back(part->path());
  return all;
}

std::vector<std::string_view> GgufFile::keys(std::string_view prefix) const {
  std::vector<std::string_view> found;
  for (const auto& [key, value] : metadata_) {
    if (key.starts_with(prefix)) found.push_back(key);
  }
  return found;
}

size_t GgufFile::array_size(std::string_view key) const {
  const auto found = metadata_.find(key);
  return found != metadata_.end() && found->second.is_array ? found->second.count : 0;
}

std::span<const std::byte> GgufFile::stored_value(std::string_view key) const {
  const Value& value = metadata_.at(key);
  const size_t header = value.is_array ? 16 : 4;
  return {value.bytes.data() - header, header + value.bytes.size()};
}

const GgufFile::Value* GgufFile::find(std::string_view key, bool is_array, bool (*accepts)(Type),
                                      std::string_view expected) const {
  const auto found = metadata_.find(key);
  if (found == metadata_.end()) return nullptr;
  if (found->second.is_array != is_array || !accepts(found->second.type)) {
    fail("{}: {} must be {}", path().string(), quoted_name(key), expected);
  }
  return &found->second;
}

std::optional<std::string_view> GgufFile::string(std::string_view key) const {
  const Value* value = find(key, false, Reader::is_string, "a string");
  if (value == nullptr) return std::nullopt;
  return Reader(*this, value->bytes).string();
}

std::optional<int64_t> GgufFile::integer(std::string_view key) const {
  const Value* value = find(key, false, Reader::is_integer, "an integer");
  if (value == nullptr) return std::nullopt;
  return Reader(*this, value->bytes).integer(value->type);
}

std::optional<double> GgufFile::number(std::string_view key) const {
  const Value* value = find(key, false, Reader::is_number, "a number");
  if (value == nullptr) return std::nullopt;
  return Reader(*this, value->bytes).number(value->type);
}

std::optional<bool> GgufFile::boolean(std::string_view key) const {
  const Value* value = find(key, false, Reader::is_boolean, "true or false");
  if (value == nullptr) return std::nullopt;
  return value->bytes[0] != std::byte{0};
}

std::vector<std::string_view> GgufFile::strings(std::string_view key) const {
  const Value* value = find(key, true, Reader::is_string, "an array of strings");
  if (value == nullptr) return {};
  Reader reader(*this, value->bytes);
  std::vector<std::string_view> elements(value->count);
  for (std::string_view& element : elements) element = reader.string();
  return elements;
}

std::vector<int64_t> GgufFile::integers(std::string_view key) const {
  const Value* value = find(key, true, Reader::is_integer, "an array of integers");
  if (value == nullptr) return {};
  Reader reader(*this, value->bytes);
  std::vector<int64_t> elements(value->count);
  for (int64_t& element : elements) element = reader.integer(value->type);
  return elements;
}

std::vector<bool> GgufFile::booleans(std::string_view key) const {
  const auto is_flag = [](Type type) {
    return Reader::is_boolean(type) || Reader::is_integer(type);
  };
  const Value* value = find(key, true, is_flag, "an array of true or false");
  if (value == nullptr) return {};
  Reader reader(*this, value->bytes);
  std::vector<bool> elements(value->count);
  for (auto&& element : elements) element = reader.integer(value->type) != 0;
  return elements;
}

std::vector<float> GgufFile::floats(std::string_view key) const {
  const Value* value = find(key, true, Reader::is_number, "an array of numbers");
  if (value == nullptr) return {};
  Reader reader(*this, value->bytes);
  std::vector<float> elements(value->count);
  for (float& element : elements) element = static_cast<float>(reader.number(value->type));
  return elements;
}

DType GgufFile::TensorEntry::dtype(std::string_view source) const {
  if (const std::optional<DType> known = dtype_from_gguf(type)) return *known;
  fail("{}: tensor {} has the type {}, which is not supported (supported: {})", source,
       quoted_name(name), gguf_type_name(type), loadable_type_names());
}

Tensor GgufFile::tensor(const TensorEntry& entry) const {
  if (entry.part > 0) {
    return later_parts_[entry.part - 1]->tensor(
        {entry.name, entry.type, entry.rows, entry.columns, entry.offset});
  }
  const DType type = entry.dtype(path().string());
  if (entry.columns % info(type).block_values != 0) {
    fail("{} is damaged: tensor {} has rows of {} values, which are not whole {} blocks",
         path().string(), quoted_name(entry.name), entry.columns, info(type).name);
  }
  // The limits on the header's numbers keep these sums far from overflow.
  const size_t start = data_start_ + entry.offset;
  const size_t size = storage_bytes(type, entry.rows * entry.columns);
  if (start + size > bytes_.size()) fail_truncated(path(), bytes_.size(), start + size);
  return {.name = std::string(entry.name),
          .type = type,
          .rows = entry.rows,
          .columns = entry.columns,
          .bytes = bytes_.subspan(start, size),
          .file = file_.get()};
}

}  // namespace tokenmill
