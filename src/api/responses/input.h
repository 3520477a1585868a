#pragma once

#include <string>
#include <vector>

#include "api/common/transcript.h"
#include "service/response_store.h"

namespace tokenmill::responses {

/// The most that a request may bring in from the store, by its predecessor or by references.
inline constexpr size_t kMaxRecalledBytes = size_t{32} << 20;

/// The id of an output item. It names its response, so references need no index of their own.
std::string item_id(std::string_view kind, std::string_view response_id, size_t index);

/// Whether the request names something in the store.
bool recalls_items(const Json& body);

/// Reads a conversation's items, wherever they are kept. What is bad or gone throws a 400.
class InputReader {
 public:
  InputReader(ResponseStore& store, int tenant, bool takes_images, Transcript& transcript,
              Toolbox& tools)
      : store_(store),
        tenant_(tenant),
        takes_images_(takes_images),
        transcript_(transcript),
        tools_(tools) {}

  void read_history(const std::string& previous_id);

  /// Reads the request's `input`. Returns its items, references resolved, if they are to be `kept`.
  std::vector<std::string> read_input(const Json& input, bool kept);

 private:
  std::string recall(const std::string& id, const std::string& path);
  void read_item(const Json& item, const std::string& path);

  ResponseStore& store_;
  int tenant_;
  bool takes_images_;
  Transcript& transcript_;
  Toolbox& tools_;
  size_t recalled_bytes_ = 0;
};

}  // namespace tokenmill::responses
