#include "api/common/ids.h"

#include <span>

#include "scheduler/hash.h"
#include "service/sha256.h"

namespace tokenmill {

std::string reply_id(std::string_view request_id, std::string_view body) {
  const Sha256 of_body = sha256(body);
  const Sha256 digest = sha256(std::string(of_body.begin(), of_body.end()).append(request_id));
  std::string id;
  for (const unsigned char byte : std::span(digest).first<16>()) id += fmt::format("{:02x}", byte);
  return id;
}

ToolCallIds::ToolCallIds(std::string_view request_id, const PreparedCompletion& request,
                         std::string_view prefix)
    : prefix_(request.params.reply.syntax.short_ids ? "" : prefix) {
  if (request.params.reply.tools.empty()) return;
  for (const char byte : request_id) seed_ = hash_step(seed_, static_cast<unsigned char>(byte));
  for (const TokenId token : request.prompts.front().tokens) seed_ = hash_step(seed_, token);
}

std::string ToolCallIds::of(int choice, int call) const {
  constexpr std::string_view kSymbols =
      "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";
  const uint64_t seed = hash_step(hash_step(seed_, choice), call);
  std::string id(prefix_);
  for (int i = 0; i < (prefix_.empty() ? 9 : 24); ++i) {
    id += kSymbols[hash_step(seed, i) % kSymbols.size()];
  }
  return id;
}

}  // namespace tokenmill
