#pragma once

#include <string>

namespace tokenmill::batch {

/// What the HTTP API would answer.
struct Reply {
  int status = 200;
  std::string json;
};

}  // namespace tokenmill::batch
