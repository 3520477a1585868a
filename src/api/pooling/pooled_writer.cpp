#include "api/pooling/pooled_writer.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <utility>

namespace tokenmill {
namespace {

/// A larger reply is written by a worker, since one thread serves all connections.
constexpr size_t kMostValuesWrittenAtOnce = 16'384;

class PooledWriter final : public Stream<std::string> {
 public:
  PooledWriter(StreamPtr<Pooled> results, Call& call, bool is_large, WritePooled write)
      : call_(call.shared_from_this()),
        results_(std::move(results)),
        is_large_(is_large),
        write_(std::move(write)) {}

  bool poll(std::vector<std::string>& out) override {
    if (!text_) {
      std::vector<Pooled> pooled;
      if (!results_->poll(pooled)) return false;
      const bool is_slow = is_large_ || pooled[0].values.size() > kMostValuesWrittenAtOnce;
      const Executor& queue = call_->patient_queue ? call_->patient_queue : call_->queue;
      auto make = [write = std::move(write_), pooled = std::move(pooled[0])] {
        return write(pooled);
      };
      text_.emplace(is_slow ? queue : nullptr, std::move(make), call_->wake);
    }
    if (text_->get() == nullptr) return false;
    results_.reset();  // The reply's holder counts its memory from here on.
    out.push_back(std::move(*text_->get()));
    return true;
  }

 private:
  const std::shared_ptr<Call> call_;
  StreamPtr<Pooled> results_;
  const bool is_large_;
  WritePooled write_;
  std::optional<Deferred<std::string>> text_;
};

}  // namespace

StreamPtr<std::string> write_pooled(StreamPtr<Pooled> results, Call& call, bool is_large,
                                    WritePooled write) {
  return std::make_unique<PooledWriter>(std::move(results), call, is_large, std::move(write));
}

void write_float(JsonWriter& json, float value) {
  std::array<char, 32> digits{};
  char* end = std::to_chars(digits.begin(), digits.end(), value).ptr;
  // Without a point, clients would read an integer.
  if (std::none_of(digits.data(), end, [](char c) { return c == '.' || c == 'e'; })) {
    end = std::copy_n(".0", 2, end);
  }
  json.raw({digits.data(), end});
}

void write_floats(JsonWriter& json, std::span<const float> values) {
  json.begin_array();
  for (const float value : values) write_float(json, value);
  json.end_array();
}

}  // namespace tokenmill
