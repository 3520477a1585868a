#include "formats/gguf_writer.h"

#include <numeric>

#include "base/arithmetic.h"
#include "base/error.h"

namespace tokenmill {
namespace {

enum class ValueType : uint32_t { u32 = 4, i32 = 5, f32 = 6, boolean = 7, string = 8, array = 9 };

template <typename... Values>
std::string bytes_of(const Values&... values) {
  std::string bytes;
  (bytes.append(reinterpret_cast<const char*>(&values), sizeof(values)), ...);
  return bytes;
}

std::string counted(std::string_view text) {
  return bytes_of(uint64_t{text.size()}).append(text);
}

template <typename Number>
std::string number_array(ValueType type, std::span<const Number> numbers) {
  return bytes_of(ValueType::array, type, uint64_t{numbers.size()})
      .append(reinterpret_cast<const char*>(numbers.data()), numbers.size_bytes());
}

}  // namespace

void GgufMetadata::set_integer(const std::string& key, uint32_t number) {
  entries_[key] = bytes_of(ValueType::u32, number);
}

void GgufMetadata::set_number(const std::string& key, double number) {
  entries_[key] = bytes_of(ValueType::f32, static_cast<float>(number));
}

void GgufMetadata::set_boolean(const std::string& key, bool flag) {
  entries_[key] = bytes_of(ValueType::boolean, flag);
}

void GgufMetadata::set_string(const std::string& key, std::string_view text) {
  entries_[key] = bytes_of(ValueType::string) + counted(text);
}

void GgufMetadata::set_integers(const std::string& key, std::span<const int32_t> numbers) {
  entries_[key] = number_array(ValueType::i32, numbers);
}

void GgufMetadata::set_numbers(const std::string& key, std::span<const float> numbers) {
  entries_[key] = number_array(ValueType::f32, numbers);
}

void GgufMetadata::set_strings(const std::string& key, std::span<const std::string> texts) {
  std::string& stored = entries_[key];
  stored = bytes_of(ValueType::array, ValueType::string, uint64_t{texts.size()});
  for (const std::string& text : texts) stored += counted(text);
}

void GgufMetadata::set_stored(const std::string& key, std::span<const std::byte> stored) {
  entries_[key].assign(reinterpret_cast<const char*>(stored.data()), stored.size());
}

int64_t GgufTensor::values() const {
  return std::reduce(shape.begin(), shape.end(), int64_t{1}, std::multiplies());
}

std::string gguf_header(const GgufMetadata& metadata, std::span<const GgufTensor> tensors) {
  constexpr uint32_t kVersion = 3;
  std::string header =
      "GGUF" + bytes_of(kVersion, uint64_t{tensors.size()}, uint64_t{metadata.entries().size()});
  for (const auto& [key, stored] : metadata.entries()) header += counted(key) + stored;
  uint64_t offset = 0;
  for (const GgufTensor& tensor : tensors) {
    header += counted(tensor.name) + bytes_of(static_cast<uint32_t>(tensor.shape.size()));
    for (size_t i = tensor.shape.size(); i-- > 0;) header += bytes_of(tensor.shape[i]);
    header += bytes_of(static_cast<uint32_t>(tensor.type), offset);
    offset += round_up(tensor.bytes(), kGgufAlignment);
  }
  header.resize(round_up(header.size(), kGgufAlignment));
  return header;
}

void GgufWriter::start(const GgufMetadata& metadata, std::vector<GgufTensor> tensors) {
  tensors_ = std::move(tensors);
  const std::string header = gguf_header(metadata, tensors_);
  file_.write(header);
  size_ = header.size();
}

void GgufWriter::write(std::string_view name, std::span<const std::byte> bytes) {
  if (current_ == tensors_.size() || tensors_[current_].name != name ||
      written_of_current_ + bytes.size() > tensors_[current_].bytes()) {
    fail("tensor {} is written out of turn", name);
  }
  file_.write(bytes);
  size_ += bytes.size();
  written_of_current_ += bytes.size();
  if (written_of_current_ < tensors_[current_].bytes()) return;
  pad();
  ++current_;
  written_of_current_ = 0;
}

size_t GgufWriter::commit() {
  if (current_ != tensors_.size()) fail("tensor {} is incomplete", tensors_[current_].name);
  file_.commit();
  return size_;
}

void GgufWriter::pad() {
  const size_t padded = round_up(size_, kGgufAlignment);
  file_.write(std::string(padded - size_, '\0'));
  size_ = padded;
}

}  // namespace tokenmill
