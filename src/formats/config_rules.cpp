#include "formats/config_rules.h"

#include "base/error.h"

namespace tokenmill {

int checked_size(std::string_view source, std::string_view name, std::optional<int64_t> size,
                 int limit) {
  if (!size) fail("{}: {} is missing", source, name);
  return static_cast<int>(checked_range(source, name, static_cast<double>(*size), 1, limit));
}

double checked_range(std::string_view source, std::string_view name, double value, double low,
                     double high) {
  if (value >= low && value <= high) return value;
  fail("{}: {} is {}; it must be between {} and {}", source, name, value, low, high);
}

float checked_epsilon(std::string_view source, std::string_view name, double value) {
  return static_cast<float>(checked_range(source, name, value, 1e-30, 1));
}

float checked_factor(std::string_view source, std::string_view name, double value) {
  return static_cast<float>(checked_range(source, name, value, 1e-6, 1e6));
}

void fail_unsupported(std::string_view source, std::string_view feature) {
  fail("{}: the model uses {}, which is not supported", source, feature);
}

}  // namespace tokenmill
