#include <algorithm>

#include "base/error.h"
#include "base/json.h"
#include "base/log.h"
#include "settings/engine_flags.h"
#include "settings/names.h"

namespace tokenmill {
namespace {

constexpr std::string_view kSpeculationKeys =
    "method model revision quantization num_speculative_tokens fixed_length "
    "suffix_decoding_max_cached_requests";

/// They tune what is measured here, or parts that only vLLM has.
constexpr std::string_view kIgnoredSpeculationKeys =
    "prompt_lookup_max prompt_lookup_min suffix_decoding_max_tree_depth "
    "suffix_decoding_max_spec_factor suffix_decoding_min_token_prob disable_by_batch_size "
    "draft_tensor_parallel_size max_model_len code_revision enforce_eager speculative_token_tree "
    "disable_padded_drafter_batch parallel_drafting acceptance_method disable_logprobs "
    "disable_mqa_scorer posterior_threshold posterior_alpha";

bool is_listed(std::string_view words, const std::string& word) {
  const std::vector<std::string> list = split_list(words, ' ');
  return std::find(list.begin(), list.end(), word) != list.end();
}

/// The fields of --speculative-config. As in vLLM, null means absent.
class SpeculativeConfig {
 public:
  explicit SpeculativeConfig(const std::string& text) : fields_(parse_json(text, "the value")) {
    if (!fields_.is_object()) fail<UsageError>("expected a JSON object");
    for (const auto& [key, value] : fields_.items()) {
      if (is_listed(kSpeculationKeys, key)) continue;
      if (!is_listed(kIgnoredSpeculationKeys, key)) {
        fail<UsageError>("unknown key '{}'{}", leading_name(key),
                         suggestion(key, split_list(kSpeculationKeys, ' ')));
      }
      if (value.is_null()) continue;
      log_warning("--speculative-config: {} is ignored, which changes no answer", key);
    }
  }

  std::optional<std::string> text(const char* key) const {
    const Json value = fields_.value(key, Json());
    if (value.is_null()) return std::nullopt;
    if (!value.is_string() || value.get_ref<const std::string&>().empty()) {
      fail<UsageError>("{} must be text, and not empty", key);
    }
    return value.get<std::string>();
  }

  std::optional<uint64_t> count(const char* key, uint64_t least) const {
    const Json value = fields_.value(key, Json());
    if (value.is_null()) return std::nullopt;
    if (!value.is_number_unsigned() || value.get<uint64_t>() < least) {
      fail<UsageError>("{} must be a whole number of at least {}", key, least);
    }
    return value.get<uint64_t>();
  }

  bool is_set(const char* key) const {
    const Json value = fields_.value(key, Json());
    if (!value.is_null() && !value.is_boolean()) fail<UsageError>("{} must be true or false", key);
    return value == true;
  }

 private:
  Json fields_;
};

DraftModelOptions draft_model_of(const SpeculativeConfig& config, DraftModelOptions::Method method,
                                 const std::optional<std::string>& model) {
  DraftModelOptions draft{method, model.value_or("")};
  draft.revision = config.text("revision").value_or(draft.revision);
  if (const auto word = config.text("quantization")) {
    constexpr std::array kTypes = {Quantization::none, Quantization::int8, Quantization::int4};
    draft.quantization = kTypes[read_from(
        "quantization", [&] { return Flags::choose(*word, {"none", "int8", "int4"}); })];
  }
  return draft;
}

void apply_speculative_config(const SpeculativeConfig& config, RuntimeOptions& options) {
  using Method = DraftModelOptions::Method;
  SpeculationOptions& speculation = options.engine.speculation;
  speculation = {.enabled = speculation.enabled};
  options.draft = {};
  std::optional<std::string> model = config.text("model");
  std::optional<std::string> named = config.text("method");
  // vLLM takes these two in place of a model as well.
  if (model == "ngram" || model == "[ngram]" || model == "suffix") {
    if (!named) named = model == "suffix" ? "suffix" : "ngram";
    model.reset();
  }
  const std::string method = named.value_or("auto");

  if (is_listed("draft_model eagle3 dflash", method)) {
    if (!model) fail<UsageError>("the method {} needs a model", method);
    const Method head = method == "eagle3" ? Method::eagle3 : Method::dflash;
    options.draft =
        draft_model_of(config, method == "draft_model" ? Method::automatic : head, model);
  } else if (method == "auto" || method.ends_with("mtp")) {
    options.draft =
        draft_model_of(config, method == "auto" ? Method::automatic : Method::mtp, model);
  } else if (is_listed("recycling ngram suffix", method)) {
    if (model) fail<UsageError>("the method {} takes no model", method);
    options.draft.method = Method::none;
    speculation.recycling = method == "recycling";
    speculation.suffix_store = method != "ngram";
  } else if (is_listed("eagle medusa mlp_speculator", method)) {
    log_warning("--speculative-config: {} is not supported; the default drafters run", method);
    return;
  } else {
    fail<UsageError>(
        "the method must be auto, recycling, suffix, ngram, draft_model, mtp, eagle3 or dflash");
  }
  if (config.is_set("fixed_length")) {
    if (options.draft.method == Method::none) {
      fail<UsageError>("fixed_length needs a draft model or head, which the method {} lacks",
                       method);
    }
    speculation.always_draft = speculation.model_only = true;
    speculation.branches = false;
  }
  if (config.count("suffix_decoding_max_cached_requests", 0) == 0U)
    speculation.suffix_store = false;
  if (const auto most = config.count("num_speculative_tokens", 1)) {
    speculation.max_draft_tokens = static_cast<int>(std::min<uint64_t>(*most, kMaxDraftTokens));
  }
}

}  // namespace

void add_speculation_flags(Flags& flags, RuntimeOptions& options) {
  flags.add("speculation", options.engine.speculation.enabled,
            "Verify draft tokens along with each step; it never changes an answer");
  flags
      .add_custom("speculative-config",
                  R"(The drafters, as in vLLM: {"model": MODEL_OR_HEAD} or {"method": "ngram"})",
                  [&options](const std::string& text) {
                    apply_speculative_config(SpeculativeConfig(text), options);
                  })
      .value("JSON");
}

}  // namespace tokenmill
