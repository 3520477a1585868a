#include "api/common/generation_fields.h"

#include <charconv>

#include "api/common/constraint_fields.h"
#include "base/json.h"
#include "service/api_error.h"

namespace tokenmill {
namespace {

std::vector<std::pair<TokenId, float>> read_logit_bias(const Json& biases) {
  constexpr std::string_view kComplaint = "must map token ids to numbers from -100 to 100";
  if (!biases.is_object()) refuse_field("logit_bias", kComplaint);
  std::vector<std::pair<TokenId, float>> pairs;
  for (const auto& [key, bias] : biases.get_ref<const Json::object_t&>()) {
    TokenId token = -1;
    const char* end = key.data() + key.size();
    if (std::from_chars(key.data(), end, token).ptr != end || token < 0 || !bias.is_number() ||
        std::abs(bias.get<double>()) > 100) {
      refuse_field("logit_bias", kComplaint);
    }
    pairs.emplace_back(token, bias.get<float>());
  }
  return pairs;
}

std::optional<uint64_t> read_seed(const Json& seed) {
  if (!seed.is_number_integer()) refuse_field("seed", "must be an integer");
  // -1 asks vLLM and llama.cpp for a random one.
  if (!seed.is_number_unsigned() && seed.get<int64_t>() == -1) return std::nullopt;
  return seed.get<uint64_t>();
}

std::vector<std::string> read_stops(const Json& given, std::string_view field) {
  std::vector<std::string> stops;
  const auto add = [&](const Json& stop) {
    if (!stop.is_string()) refuse_field(field, "must be a string or an array of strings");
    const auto& text = stop.get_ref<const std::string&>();
    if (!text.empty()) stops.push_back(text);
  };
  if (given.is_array()) {
    for (const Json& stop : given) add(stop);
  } else {
    add(given);
  }
  check_stop_strings(stops, field);
  return stops;
}

void limit_listed_tokens(std::string_view name, size_t count) {
  if (count <= kMaxTokensInField) return;
  refuse_field(name, fmt::format("may list at most {} tokens", kMaxTokensInField));
}

void read_sampling(Fields& fields, SamplingOverrides& settings, SamplingParams& sampling) {
  for (const auto& [name, member, value, least, most] : kSamplingRanges) {
    settings.*member = fields.number(name, least, most);
  }
  if (!settings.repetition_penalty) {  // As llama.cpp and Ollama spell it.
    settings.repetition_penalty = fields.number("repeat_penalty", 0, 100);
  }
  settings.top_k = fields.integer("top_k", -1);
  if (const Json* biases = fields.find("logit_bias")) {
    sampling.logit_bias = read_logit_bias(*biases);
  }
  if (const Json* seed = fields.find("seed")) sampling.seed = read_seed(*seed);
  assign_if_given(sampling.min_tokens, fields.integer("min_tokens", 0));
  assign_if_given(sampling.ignore_eos, fields.flag("ignore_eos"));
  assign_if_given(sampling.stop_token_ids, fields.tokens("stop_token_ids"));
  limit_listed_tokens("logit_bias", sampling.logit_bias.size());
  limit_listed_tokens("stop_token_ids", sampling.stop_token_ids.size());
}

}  // namespace

CompletionRequest read_generation_fields(Fields& fields, std::string_view stop_field) {
  CompletionRequest request{.model = fields.text("model")};
  CompletionParams& params = request.params;
  read_sampling(fields, request.settings, params.sampling);
  TextOptions& text = params.text;
  if (const Json* stops = fields.find(stop_field)) text.stop = read_stops(*stops, stop_field);
  assign_if_given(text.include_stop_str_in_output, fields.flag("include_stop_str_in_output"));
  assign_if_given(text.skip_special_tokens, fields.flag("skip_special_tokens"));
  assign_if_given(params.priority, fields.integer("priority", std::numeric_limits<int>::min()));
  assign_if_given(params.cache_salt, fields.text("cache_salt"));
  params.held_whole = !fields.flag("stream").value_or(false);
  read_guided_fields(fields, params);
  return request;
}

void read_max_tokens(Fields& fields, std::initializer_list<std::string_view> names, int least,
                     CompletionRequest& request) {
  for (const std::string_view name : names) {
    const Json* given = fields.find(name);
    if (given == nullptr) continue;
    request.unlimited_output = given->is_number() && given->get<double>() == -1;
    request.settings.max_tokens =
        request.unlimited_output ? std::nullopt : fields.integer(name, least);
  }
}

}  // namespace tokenmill
