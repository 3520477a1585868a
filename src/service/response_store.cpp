#include "service/response_store.h"

#include <algorithm>
#include <ranges>

#include "base/error.h"

namespace tokenmill {
namespace {

// Beside the texts themselves: nodes, ids and allocations.
constexpr size_t kBytesPerTurn = 512;
constexpr size_t kBytesPerText = 96;
constexpr size_t kBytesPerUse = sizeof(void*);

size_t bytes_alone(const StoredResponse& response) {
  size_t bytes = kBytesPerTurn;
  for (const auto* part : {&response.fields, &response.input, &response.output}) {
    for (const std::string& text : *part) bytes += kBytesPerUse + kBytesPerText + text.size();
  }
  return bytes;
}

}  // namespace

ResponseStore::Turn* ResponseStore::Tenant::use(const std::string& id) {
  const auto found = by_id.find(id);
  if (found == by_id.end()) return nullptr;
  turns.splice(turns.end(), turns, found->second);
  return &*found->second;
}

std::vector<ResponseStore::Texts::iterator> ResponseStore::Tenant::hold(
    std::vector<std::string> given) {
  std::vector<Texts::iterator> held;
  held.reserve(given.size());
  for (std::string& text : given) {
    text.shrink_to_fit();
    const auto entry = held.emplace_back(texts.try_emplace(std::move(text)).first);
    if (entry->second++ == 0) bytes += kBytesPerText + entry->first.size();
    bytes += kBytesPerUse;
  }
  return held;
}

void ResponseStore::Tenant::drop(std::list<Turn>::iterator turn) {
  for (const auto* part : {&turn->fields, &turn->input, &turn->output}) {
    for (const auto& entry : *part) {
      bytes -= kBytesPerUse;
      if (--entry->second > 0) continue;
      bytes -= kBytesPerText + entry->first.size();
      texts.erase(entry);
    }
  }
  bytes -= kBytesPerTurn;
  by_id.erase(turn->id);
  turns.erase(turn);
}

void ResponseStore::add(int tenant, const std::string& id, StoredResponse response) {
  if (bytes_alone(response) > most_bytes_) return;
  Tenant& own = tenants_.at(tenant);
  const std::lock_guard lock(own.mutex);
  Turn turn{{std::move(response.previous_id), own.hold(std::move(response.fields)),
             own.hold(std::move(response.input)), own.hold(std::move(response.output))},
            id};
  own.by_id[id] = own.turns.insert(own.turns.end(), std::move(turn));
  own.bytes += kBytesPerTurn;
  while (own.bytes > most_bytes_) own.drop(own.turns.begin());
}

std::optional<StoredResponse> ResponseStore::find(int tenant, const std::string& id) {
  Tenant& own = tenants_.at(tenant);
  const std::lock_guard lock(own.mutex);
  const Turn* turn = own.use(id);
  if (turn == nullptr) return std::nullopt;
  StoredResponse response{turn->previous_id};
  for (const auto& entry : turn->fields) response.fields.push_back(entry->first);
  for (const auto& entry : turn->output) response.output.push_back(entry->first);
  return response;
}

std::optional<std::string> ResponseStore::find_output(int tenant, const std::string& id,
                                                      size_t index) {
  Tenant& own = tenants_.at(tenant);
  const std::lock_guard lock(own.mutex);
  const Turn* turn = own.use(id);
  if (turn == nullptr || index >= turn->output.size()) return std::nullopt;
  return turn->output[index]->first;
}

std::optional<std::vector<std::string>> ResponseStore::history(int tenant, const std::string& id,
                                                               size_t most_bytes) {
  Tenant& own = tenants_.at(tenant);
  const std::lock_guard lock(own.mutex);
  std::vector<std::string> items;
  size_t bytes = 0;
  // Going backwards leaves the first turn, which all the others need, to be evicted last.
  for (const Turn* turn = own.use(id); turn != nullptr; turn = own.use(turn->previous_id)) {
    for (const auto* part : {&turn->output, &turn->input}) {
      for (const auto& entry : std::views::reverse(*part)) {
        bytes += items.emplace_back(entry->first).size();
        if (bytes <= most_bytes) continue;
        fail<UsageError>("The stored conversation is over {} MiB.", most_bytes >> 20);
      }
    }
    if (!turn->previous_id.empty()) continue;
    std::ranges::reverse(items);
    return items;
  }
  return std::nullopt;
}

bool ResponseStore::remove(int tenant, const std::string& id) {
  Tenant& own = tenants_.at(tenant);
  const std::lock_guard lock(own.mutex);
  const auto found = own.by_id.find(id);
  if (found == own.by_id.end()) return false;
  own.drop(found->second);
  return true;
}

}  // namespace tokenmill
