// Ids that are the same for a request that is run again, and differ between the turns of a
// conversation, even from a client that repeats its request id.
#pragma once

#include <string>
#include <string_view>

#include "service/prepared.h"

namespace tokenmill {

/// 32 hexadecimal digits.
std::string reply_id(std::string_view request_id, std::string_view body);

class ToolCallIds {
 public:
  ToolCallIds() = default;
  /// `prefix` is a literal, and is left out for templates that want short ids.
  ToolCallIds(std::string_view request_id, const PreparedCompletion& request,
              std::string_view prefix);

  std::string of(int choice, int call) const;

 private:
  uint64_t seed_ = 0;
  std::string_view prefix_;  ///< Empty for the short form.
};

}  // namespace tokenmill
