// llama.cpp's route for editors that fill in the middle.
#include <utility>

#include "api/common/generation_fields.h"
#include "api/common/unsupported.h"
#include "api/dialect.h"
#include "api/openai/reply_writer.h"
#include "base/json.h"
#include "service/service.h"

namespace tokenmill {
namespace {

InfillInput read_gap(Fields& fields) {
  if (fields.find("input_prefix") == nullptr && fields.find("input_suffix") == nullptr) {
    refuse_field("input_prefix", "or 'input_suffix' is required");
  }
  InfillInput gap{fields.text("input_prefix").value_or(""),
                  fields.text("input_suffix").value_or(""), fields.text("prompt").value_or("")};
  for (const Json& entry : fields.array("input_extra")) {
    Fields file = Fields::at(entry, fmt::format("input_extra[{}]", gap.files.size()));
    gap.files.push_back({file.text("filename").value_or(""), file.required_text("text")});
  }
  return gap;
}

/// A stream has an object for each token. The last, like a whole reply, says how it ended.
class InfillWriter final : public Stream<std::string> {
 public:
  InfillWriter(StreamPtr<Event> events, bool streamed, Call& call)
      : call_(call.shared_from_this()), events_(std::move(events)), streamed_(streamed) {}

  bool accepted() override { return events_->accepted(); }

  bool poll(std::vector<std::string>& out) override {
    std::vector<Event> events;
    const bool last = events_->poll(events);
    for (const Event& event : events) {
      const auto* delta = std::get_if<Delta>(&event);
      if (delta == nullptr) continue;
      content_ += delta->parts.content;
      if (!streamed_ && !delta->finish) continue;
      out.push_back(json_object([&](JsonWriter& json) { write(json, *delta); }));
    }
    if (!streamed_) call_->hold_reply(content_.size());
    return last;
  }

 private:
  void write(JsonWriter& json, const Delta& delta) {
    json.field("index", 0).field("content", std::exchange(content_, {}));
    json.flag("stop", delta.finish.has_value()).field("tokens_predicted", delta.usage.output);
    json.field("tokens_evaluated", delta.usage.prompt);
    if (!delta.finish) return;
    const auto* word = std::get_if<std::string>(&delta.stop_reason);
    const char* natural_end = word != nullptr ? "word" : "eos";
    json.field("stop_type", delta.finish == FinishReason::length ? "limit" : natural_end);
    json.field("stopping_word", word != nullptr ? *word : "").flag("truncated", false);
    json.field("tokens_cached", delta.usage.cached).field("model", call_->completion->model);
  }

  const std::shared_ptr<Call> call_;
  const StreamPtr<Event> events_;
  const bool streamed_;
  std::string content_;  ///< What has not been sent.
};

ApiReply answer_infill(Service& service, const ApiRequest& request, Call& call) {
  const Json body = request.json();
  Fields fields(body, "The request");
  service.address(call, fields.text("model"));
  CompletionRequest infill = read_generation_fields(fields);
  read_max_tokens(fields, {"max_tokens", "n_predict"}, 0, infill);
  infill.prompts.emplace_back(read_gap(fields));
  refuse_or_ignore_rest(fields, call.omissions);
  const bool streamed = !infill.params.held_whole;
  return {std::make_unique<InfillWriter>(service.submit(std::move(infill), call), streamed, call),
          streamed};
}

constexpr auto kLlamaCppRoutes = std::to_array<Route>({
    {"POST", "/infill", Guard::api, Lane::metered, answer_infill},
});

}  // namespace

const Dialect kLlamaCppDialect = {kLlamaCppRoutes, write_openai_error};

}  // namespace tokenmill
