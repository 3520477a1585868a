#include "http/exchange.h"

#include <algorithm>

#include "base/percent_encoding.h"

namespace tokenmill {

std::string_view HttpHead::header(std::string_view name) const {
  for (const auto& [key, value] : headers) {
    if (key == name) return value;
  }
  return {};
}

std::string HttpHead::path() const {
  return percent_decoded(std::string_view(target).substr(0, target.find('?')));
}

std::optional<std::string> HttpHead::query(std::string_view name) const {
  const std::string prefix = fmt::format("{}=", name);
  for (size_t at = target.find('?'); at != std::string::npos; at = target.find('&', at + 1)) {
    const std::string_view rest = std::string_view(target).substr(at + 1);
    if (rest.starts_with(prefix)) {
      return percent_decoded(rest.substr(0, rest.find('&')).substr(prefix.size()));
    }
  }
  return std::nullopt;
}

}  // namespace tokenmill
