// A line of an OpenAI batch file, and the line that answers it.
#pragma once

#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "service/adapter_options.h"
#include "tools/batch/digest.h"
#include "tools/batch/line_reader.h"
#include "tools/batch/reply.h"

namespace tokenmill::batch {

struct Fault {
  std::string code;
  std::string message;
};

struct Entry {
  uint64_t line = 0;
  std::string custom_id = "null";  ///< As JSON.
  Digest digest;                   ///< Of the request, or of its position if it is none.
  Digest result_id;  ///< The same as if --seed were 0, so that it depends on the line alone.
  std::optional<Fault> fault;  ///< Then the line is no request, and the rest is empty.

  std::string model;  ///< The name that was dropped from the body, if any.
  std::string url;
  std::string body;
  std::string prompt;  ///< Requests whose prompts start alike are neighbours in this order.
};

/// Turns the lines of one file into entries.
class EntryParser {
 public:
  /// A request without a seed gets one from `seed` and its custom_id. Unless `check_model`, the
  /// model that it names moves out of its body, but for one of `adapters`.
  EntryParser(uint64_t seed, bool check_model, std::vector<AdapterSource> adapters = {})
      : seed_(seed), check_model_(check_model), adapters_(std::move(adapters)) {}

  Entry parse(const Line& line);

  /// Whether a request so far had this custom_id, given as JSON.
  bool has(std::string_view custom_id) const { return ids_.contains(Digest::of(custom_id)); }

  /// Whether a result with this `id` answers a request so far.
  bool has_request_of(std::string_view result_id) const;

 private:
  void read_request(const Line& line, Entry& entry);

  uint64_t seed_;
  bool check_model_;
  std::vector<AdapterSource> adapters_;
  uint64_t parsed_ = 0;
  std::set<Digest> ids_;
  std::set<Digest> requests_;
};

/// Why a reply is an error.
Fault fault_of(const Reply& reply);

/// With its line feed. `reply` is empty if the entry is no request.
std::string output_line(const Entry& entry, const std::optional<Reply>& reply,
                        const std::optional<Fault>& fault);

}  // namespace tokenmill::batch
