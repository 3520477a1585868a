#include "api/fields.h"
#include "base/error.h"
#include "base/json.h"
#include "cli/command.h"
#include "cli/ranks.h"
#include "cli/tls_flags.h"
#include "http/server.h"
#include "settings/adapter_flags.h"
#include "settings/engine_flags.h"
#include "settings/media_flags.h"
#include "settings/pool_flags.h"
#include "settings/sampling_flags.h"

namespace tokenmill {
namespace {

constexpr double kShortestTimeout = 0.001;
constexpr double kLongestTimeout = 1e6;

class ServeCommand final : public Command {
 public:
  void declare(Flags& flags) override {
    flags_ = &flags;
    add_engine_flags(flags, first_.runtime);
    add_adapter_flags(flags, options_.service.adapters);
    add_pool_flags(flags, pool_);
    add_template_kwargs_flag(flags, options_.service.generation);
    add_media_flags(flags, options_.service.generation.media);
    declare_server(flags);
    declare_access(flags);
    add_tls_flags(flags, options_.http.tls);
    declare_limits(flags);
    add_sampling_flags(flags, options_.service.generation.overrides);
  }

  void run() override {
    flags_->given("model") ? serve_named_models() : serve_local_models();
    options_.log.enabled = !no_access_log_;
    run_server(options_);
  }

 private:
  void refuse_flags(std::initializer_list<std::string_view> names, std::string_view reason) const {
    for (const std::string_view name : names) {
      if (flags_->given(name)) fail<UsageError>("--{} {}", name, reason);
    }
  }

  void serve_local_models() {
    refuse_flags({"served-model-name", "extra-model", "cascade", "revision", "chat-template",
                  "lora-modules"},
                 "needs a MODEL");
    const RuntimeOptions& runtime = first_.runtime;
    if (runtime.loading.parallel.ranks() > 1) fail<UsageError>("several ranks need a MODEL");
    if (runtime.loading.random_weights) fail<UsageError>("--load-format dummy needs a MODEL");
    if (!runtime.draft.model.empty()) fail<UsageError>("a draft model needs a MODEL");
    pool_.runtime = runtime;
    options_.service.pool = pool_;
  }

  void serve_named_models() {
    refuse_flags({"model-memory-bytes", "keep-alive"}, "is for a server without a MODEL");
    join_ranks(first_.runtime);
    if (first_.names.empty()) first_.names = {first_.runtime.model};
    options_.service.models = {first_};
    for (const auto& [name, model] : extra_models_) {
      options_.service.models.push_back({{name},
                                         {.model = model,
                                          .threads = first_.runtime.threads,
                                          .loading = first_.runtime.loading,
                                          .engine = first_.runtime.engine}});
    }
  }

  void declare_server(Flags& flags) {
    flags.group("Server");
    flags.add("host", options_.http.host, "Address to listen on").value("ADDRESS");
    flags.add("port", options_.http.port, "Port to listen on; 0 picks a free one").range(0, 65535);
    flags.add("served-model-name", first_.names, "The model's names in the API (default: MODEL)")
        .value("NAME");
    flags
        .add_custom("extra-model", "Further models to serve, with the same engine flags",
                    [this](const std::string& text) { add_extra_model(text); })
        .list()
        .value("NAME=MODEL");
    flags
        .add_custom("cascade",
                    R"(Names that try a small model first: {"NAME": {"small": ..., "large": ..., )"
                    R"("threshold": ...}})",
                    [this](const std::string& text) { add_cascades(text); })
        .value("JSON");
    flags.add_choice("generation-config", options_.service.generation.model_defaults,
                     {{"auto", true}, {"vllm", false}},
                     "vllm ignores the sampling defaults that come with the model");
    flags.add("enable-log-requests", options_.log.contents, "Log prompts and outputs too");
    flags.add("disable-access-log", no_access_log_, "Log no line per request");
  }

  void declare_access(Flags& flags) {
    AccessOptions& access = options_.access;
    flags.group("Access");
    flags.add("api-key", access.api_keys, "Keys, of which clients must send one")
        .value("KEY")
        .secret()
        .variable("VLLM_API_KEY");
    flags.add("admin-key", access.admin_keys, "Keys for the admin routes, which are off without")
        .value("KEY")
        .secret();
    flags.add("public-metrics", access.public_metrics, "Serve /metrics without a key");
    flags
        .add_custom("allowed-origins", "Web origins whose pages may call the server; * is all",
                    [this](const std::string& text) { add_origins(text); })
        .list()
        .value("ORIGIN");
    flags.add("allow-special-tokens", options_.service.generation.special_tokens_in_messages,
              "Read special tokens typed in chat messages as tokens, not as text");
    flags.add(
        "share-prefix-cache", options_.service.generation.keys_share_prefixes,
        "Let API keys reuse each other's cached prefixes, which tells each what the others sent");
  }

  void declare_limits(Flags& flags) {
    AdmissionOptions& admission = options_.service.admission;
    HttpOptions& http = options_.http;
    flags.group("Limits");
    flags.add("max-queued-requests", admission.max_queued, "Sequences that may wait for a model")
        .range(1);
    flags.add("requests-per-minute", admission.requests_per_minute, "Per key; 0 is unlimited")
        .range(0);
    flags.add("tokens-per-minute", admission.tokens_per_minute, "Per key; 0 is unlimited").range(0);
    flags.add("max-connections", http.max_connections, "Most open connections").range(1);
    flags
        .add_size("max-body-bytes", http.max_body_bytes,
                  "Largest request body (default: 16MiB, and 40MiB for a recording or images)")
        .range(1, 1 << 30);
    const auto add_seconds = [&](std::string_view name, double& target, std::string_view help,
                                 double least = kShortestTimeout) {
      flags.add(name, target, help).range(least, kLongestTimeout).value("SECONDS");
    };
    add_seconds("idle-timeout", http.idle_timeout, "Close a connection unused for this long");
    add_seconds("client-timeout", http.client_timeout,
                "Time to send a request's head or body, or to take any of a reply");
    add_seconds("sse-keep-alive-interval", http.sse_keep_alive,
                "Send a comment in a stream that is quiet for this long");
    add_seconds("shutdown-timeout", http.drain_timeout, "Time for requests to end after SIGTERM",
                0);
  }

  void add_extra_model(const std::string& text) {
    const size_t equals = text.find('=');
    if (equals == std::string::npos || equals + 1 == text.size()) {
      fail<UsageError>("expected NAME=MODEL");
    }
    extra_models_.emplace_back(text.substr(0, equals), text.substr(equals + 1));
  }

  void add_cascades(const std::string& text) {
    const Json cascades = parse_json(text, "the value");
    if (!cascades.is_object()) fail<UsageError>("expected names, each with its settings");
    for (const auto& [name, settings] : cascades.get_ref<const Json::object_t&>()) {
      options_.service.cascades.push_back(
          read_from(name, [&] { return read_cascade(name, settings); }));
    }
  }

  static CascadeOptions read_cascade(const std::string& name, const Json& settings) {
    Fields fields(settings, "a cascade");
    const std::optional<std::string> small = fields.text("small");
    const std::optional<std::string> large = fields.text("large");
    const std::optional<float> threshold = fields.number("threshold", 0, 1);
    const std::optional<int> opening = fields.integer("opening_tokens", 1, kMaxOpeningTokens);
    for (const std::string& key : fields.unread()) {
      fail("'{}' is not small, large, threshold or opening_tokens", key);
    }
    if (!small || !large || !threshold) fail("small, large and threshold are required");
    return {name, *small, *large, *threshold, opening.value_or(kDefaultOpeningTokens)};
  }

  /// vLLM takes a JSON array.
  void add_origins(const std::string& text) {
    const Json origins =
        text.starts_with('[') ? parse_json(text, "the value") : Json::array({text});
    for (const Json& origin : origins) {
      if (!origin.is_string()) fail<UsageError>("expected origins, such as https://example.com");
      options_.access.allowed_origins.push_back(origin.get<std::string>());
    }
  }

  Flags* flags_ = nullptr;
  ServerOptions options_;
  PoolOptions pool_;
  ServedModel first_;
  std::vector<std::pair<std::string, std::string>> extra_models_;
  bool no_access_log_ = false;
};

const Registration<ServeCommand> kServe("serve",
                                        "Serve a model, or all on this machine, over HTTP");

}  // namespace
}  // namespace tokenmill
