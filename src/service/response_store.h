#pragma once

#include <cstddef>
#include <list>
#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

namespace tokenmill {

inline constexpr size_t kStoredBytesPerTenant = size_t{64} << 20;

/// One turn of a conversation, as a dialect spells it. Earlier turns are not repeated in it.
template <typename Text>
struct BasicStoredResponse {
  std::string previous_id;   ///< Empty for the first turn.
  std::vector<Text> fields;  ///< The rest of the reply.
  std::vector<Text> input;
  std::vector<Text> output;
};

using StoredResponse = BasicStoredResponse<std::string>;

/// The turns that later requests may continue. Each tenant has its own, and loses those that it has
/// used least recently. A text that comes in several turns is held once. Thread-safe.
class ResponseStore {
 public:
  explicit ResponseStore(int tenants, size_t bytes_per_tenant = kStoredBytesPerTenant)
      : most_bytes_(bytes_per_tenant), tenants_(tenants) {}

  /// `id` is a new one. A turn that is larger than the store is not kept.
  void add(int tenant, const std::string& id, StoredResponse response);

  /// Without its input.
  std::optional<StoredResponse> find(int tenant, const std::string& id);

  std::optional<std::string> find_output(int tenant, const std::string& id, size_t index);

  /// The input and output of every turn up to `id`, in order. Empty if one of those is gone. Throws
  /// UsageError if they are over `most_bytes`.
  std::optional<std::vector<std::string>> history(int tenant, const std::string& id,
                                                  size_t most_bytes);

  /// False if there was none.
  bool remove(int tenant, const std::string& id);

 private:
  using Texts = std::map<std::string, size_t>;  ///< With how often each is used.

  struct Turn : BasicStoredResponse<Texts::iterator> {
    std::string id;
  };

  struct Tenant {
    /// Null if there is none. Otherwise it becomes the most recently used.
    Turn* use(const std::string& id);
    std::vector<Texts::iterator> hold(std::vector<std::string> given);
    void drop(std::list<Turn>::iterator turn);

    std::mutex mutex;
    Texts texts;
    std::list<Turn> turns;  ///< The least recently used first.
    std::map<std::string, std::list<Turn>::iterator> by_id;
    size_t bytes = 0;
  };

  const size_t most_bytes_;
  std::vector<Tenant> tenants_;
};

}  // namespace tokenmill
