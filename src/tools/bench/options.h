#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>

namespace tokenmill {

inline constexpr int kMaxLoadConcurrency = 1000;

/// What `bench --url` sends, and how fast.
struct LoadOptions {
  std::string url;
  std::string model;  ///< Default: the first that the server lists.
  std::string api_key;
  bool key_from_environment = false;  ///< Then it is the local server's, and goes only to loopback.
  std::filesystem::path prompts;      ///< Default: random prompts.
  std::optional<int> num_prompts;
  int prompt_tokens = 0;  ///< Of a random prompt.
  int output_tokens = 0;
  std::optional<bool> ignore_eos;  ///< Default: for random prompts only.
  int concurrency = 1;
  std::optional<double> request_rate;  ///< Per second. Default: as soon as there is room.
  std::optional<uint64_t> seed;
  int timeout_s = 600;
  bool json = false;
};

/// Whether the URL's host is localhost or a loopback address. No name is looked up.
bool is_loopback_url(const std::string& url);

/// Runs the load and prints the report. Fails, after printing, if any request did.
void bench_server(const LoadOptions& options);

}  // namespace tokenmill
