#include <algorithm>
#include <chrono>
#include <cstdio>
#include <random>

#include "base/clock.h"
#include "base/error.h"
#include "base/json.h"
#include "base/log.h"
#include "tools/bench/client.h"
#include "tools/bench/options.h"
#include "tools/bench/prompts.h"
#include "tools/bench/report.h"
#include "tools/bench/server_drafts.h"

namespace tokenmill {
namespace {

constexpr std::string_view kChatPath = "/chat/completions";
constexpr std::string_view kCompletionsPath = "/completions";

struct LoadTarget {
  std::string base;  ///< Such as http://localhost:8000/v1.
  bool chat;
};

/// Takes a server's address, its API's base or one endpoint.
LoadTarget parse_target(std::string url, bool usually_chat) {
  if (url.find("://") == std::string::npos) url.insert(0, "http://");
  if (!url.starts_with("http://") && !url.starts_with("https://")) {
    fail<UsageError>("--url must start with http:// or https://");
  }
  const size_t host = url.find("://") + 3;
  while (url.size() > host && url.back() == '/') url.pop_back();
  if (url.size() == host) fail<UsageError>("--url names no host");
  for (const std::string_view path : {kChatPath, kCompletionsPath}) {
    if (url.ends_with(path)) return {url.substr(0, url.size() - path.size()), path == kChatPath};
  }
  return {url.ends_with("/v1") ? url : url + "/v1", usually_chat};
}

std::string first_listed_model(LoadClient& client, const std::string& url,
                               std::string_view key_note) {
  const auto [status, body, error] = client.get(url);
  if (!error.empty()) fail("cannot read {}: {}", url, error);
  if (status != 200) {
    fail("cannot read {}: HTTP {}: {}{}", url, status, error_message_in(body),
         status == 401 ? key_note : "");
  }
  try {
    return parse_json(body, url).at("data").at(0).at("id").get<std::string>();
  } catch (const std::exception&) {
    fail("{} lists no model; name one with --model", url);
  }
}

class LoadGenerator {
 public:
  explicit LoadGenerator(const LoadOptions& options)
      : options_(options),
        // A chat template would give random prompts a common prefix.
        target_(parse_target(options.url, !options.prompts.empty())),
        withholds_key_(options.key_from_environment && !is_loopback_url(target_.base)),
        client_(withholds_key_ ? "" : options.api_key, options.timeout_s) {
    if (!options.prompts.empty()) prompts_ = read_prompts(options.prompts);
    count_ = options.num_prompts.value_or(default_count());
    check_prompts();
    // With a fixed default, a second run would find its prompts in the server's cache.
    run_.seed = options.seed.value_or(std::random_device()());
    run_.model = options.model.empty()
                     ? first_listed_model(client_, target_.base + "/models", key_note())
                     : options.model;
  }

  LoadRun run() {
    log_info("sending {} requests", count_);
    std::mt19937_64 random(run_.seed);
    std::exponential_distribution<double> interval(options_.request_rate.value_or(1));
    const std::optional<DraftCounts> drafts_before = server_drafts();
    start_ = steady_now();
    int sent = 0;
    double due = 0;
    while (sent < count_ || client_.in_flight() > 0) {
      const bool has_room = sent < count_ && client_.in_flight() < options_.concurrency;
      if (!has_room || due > now()) {
        client_.poll(has_room ? due - now() : 1);
      } else if (options_.request_rate) {
        // Timed from when it was due, so that waiting for room cannot hide an overload.
        send(sent++, due);
        due += interval(random);
      } else {
        send(sent++, now());
      }
    }
    run_.seconds = now();
    if (drafts_before) run_.drafts = drafts_between(drafts_before, server_drafts());
    return std::move(run_);
  }

  /// Ends a message about a 401.
  std::string_view key_note() const {
    return withholds_key_ ? "; TOKENMILL_API_KEY is sent only to loopback addresses, so give this "
                            "server's key with --api-key"
                          : "";
  }

 private:
  double now() const { return seconds_between(start_, steady_now()); }

  std::optional<DraftCounts> server_drafts() {
    constexpr std::string_view kApiPath = "/v1";
    if (!target_.base.ends_with(kApiPath)) return std::nullopt;
    return read_server_drafts(
        client_, target_.base.substr(0, target_.base.size() - kApiPath.size()) + "/metrics");
  }

  int default_count() const {
    if (!prompts_.empty()) return static_cast<int>(prompts_.size());
    return options_.request_rate ? 100 : std::max(16, 4 * options_.concurrency);
  }

  void check_prompts() const {
    if (!prompts_.empty() && count_ > std::ssize(prompts_)) {
      log_warning("the file's {} prompts repeat, so a prefix cache will help", prompts_.size());
    }
    const auto is_chat = [](const LoadPrompt& prompt) { return !prompt.messages.empty(); };
    if (!target_.chat && std::any_of(prompts_.begin(), prompts_.end(), is_chat)) {
      fail<UsageError>("{} has 'messages', which {} does not take", options_.prompts.string(),
                       kCompletionsPath);
    }
  }

  std::string request_body(int index) const {
    const LoadPrompt prompt =
        prompts_.empty() ? LoadPrompt{random_prompt(run_.seed, index, options_.prompt_tokens)}
                         : prompts_[index % prompts_.size()];
    Json body = {{"model", run_.model},
                 {"max_tokens", options_.output_tokens},
                 {"temperature", 0},
                 {"stream", true},
                 {"stream_options", {{"include_usage", true}}}};
    if (options_.ignore_eos.value_or(prompts_.empty())) body["ignore_eos"] = true;
    if (!target_.chat) {
      body["prompt"] = prompt.text;
    } else if (prompt.messages.empty()) {
      body["messages"] = Json::array({{{"role", "user"}, {"content", prompt.text}}});
    } else {
      body["messages"] = parse_json(prompt.messages, "messages");
    }
    return dump_json(body);
  }

  void send(int index, double due) {
    const auto reply = std::make_shared<StreamedReply>();
    client_.start(
        {target_.base + std::string(target_.chat ? kChatPath : kCompletionsPath),
         request_body(index),
         [this, reply, due](std::string_view bytes) { return reply->read(bytes, now() - due); },
         [this, reply, due](long status, std::string_view error) {
           run_.results.push_back(error.empty() ? reply->finish(status, now() - due)
                                                : reply->abort(error));
         }});
  }

  LoadOptions options_;
  LoadTarget target_;
  bool withholds_key_;
  LoadClient client_;
  std::vector<LoadPrompt> prompts_;
  int count_ = 0;
  LoadRun run_;
  Instant start_;
};

}  // namespace

void bench_server(const LoadOptions& options) {
  LoadGenerator generator(options);
  const LoadRun run = generator.run();
  fmt::print("{}", format_load_report(options, run));
  std::fflush(stdout);
  const auto failed = std::count_if(run.results.begin(), run.results.end(),
                                    [](const auto& result) { return !result.failure.empty(); });
  if (failed == 0) return;
  const bool unauthorized =
      std::ranges::count(run.results, "HTTP 401", &RequestResult::failure) > 0;
  fail("{} of {} requests failed{}", failed, run.results.size(),
       unauthorized ? generator.key_note() : "");
}

}  // namespace tokenmill
