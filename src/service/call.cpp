#include "service/call.h"

#include <algorithm>
#include <random>

#include "service/admission.h"

namespace tokenmill {
namespace {

constexpr size_t kMaxRequestIdBytes = 128;

std::string request_id(std::string_view given) {
  const auto plain = [](unsigned char c) { return c > ' ' && c < 0x7f; };
  if (!given.empty() && given.size() <= kMaxRequestIdBytes &&
      std::all_of(given.begin(), given.end(), plain)) {
    return std::string(given);
  }
  return random_id();
}

}  // namespace

std::string random_id() {
  thread_local std::mt19937_64 random = [] {
    std::random_device device;
    std::seed_seq seeds{device(), device(), device(), device()};
    return std::mt19937_64(seeds);
  }();
  return fmt::format("{:016x}{:016x}", random(), random());
}

Call::Call(std::string_view given_id, Wake waker)
    : id(request_id(given_id)), wake(std::move(waker)) {}

void Call::hold_reply(size_t bytes) {
  if (reply_memory && !reply_memory->extend(bytes)) throw memory_full();
}

}  // namespace tokenmill
