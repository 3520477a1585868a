// OpenAI's routes from speech to text.
#include <array>

#include "api/audio/protocol.h"
#include "api/openai/reply_writer.h"

namespace tokenmill {
namespace {

/// The whole document once it is complete, or else OpenAI's `transcript.text` events.
class TranscriptReply final : public Stream<std::string> {
 public:
  TranscriptReply(StreamPtr<TranscriptEvent> events, TranscriptWriter writer, bool streamed)
      : events_(std::move(events)), writer_(std::move(writer)), streamed_(streamed) {}

  bool accepted() override { return events_->accepted(); }

  bool poll(std::vector<std::string>& out) override {
    std::vector<TranscriptEvent> events;
    const bool last = events_->poll(events);
    for (const TranscriptEvent& event : events) {
      std::string part = writer_.write(event);
      if (streamed_ && event.last) part.pop_back();  // The text format's line end.
      document_ += part;
      if (streamed_ && !part.empty()) out.push_back(delta_event(part));
      if (event.last) out.push_back(streamed_ ? done_event(event) : std::move(document_));
    }
    return last;
  }

 private:
  static std::string delta_event(std::string_view text) {
    return json_object([&](JsonWriter& json) {
      json.field("type", "transcript.text.delta").field("delta", text);
    });
  }

  std::string done_event(const TranscriptEvent& last) const {
    return json_object([&](JsonWriter& json) {
      json.field("type", "transcript.text.done").field("text", document_);
      json.key("usage").begin_object().field("type", "tokens");
      json.field("input_tokens", last.input_tokens).field("output_tokens", last.output_tokens);
      json.field("total_tokens", last.input_tokens + last.output_tokens).end_object();
    });
  }

  StreamPtr<TranscriptEvent> events_;
  TranscriptWriter writer_;
  bool streamed_;
  std::string document_;
};

template <bool kTranslate>
ApiReply answer_transcription(Service& service, const ApiRequest& request, Call& call) {
  ParsedTranscription parsed = parse_transcription(request, kTranslate);
  call.omissions = std::move(parsed.omissions);
  TranscriptWriter writer(parsed.stream ? TranscriptFormat::text : parsed.format,
                          parsed.request.speech);
  auto events = start_transcription(service, std::move(parsed.request), call);
  ApiReply reply{
      std::make_unique<TranscriptReply>(std::move(events), std::move(writer), parsed.stream),
      parsed.stream};
  if (!parsed.stream && !is_json_format(parsed.format)) {
    reply.content_type = "text/plain; charset=utf-8";
  }
  return reply;
}

constexpr auto kAudioRoutes = std::to_array<Route>({
    {"POST", "/v1/audio/transcriptions", Guard::api, Lane::metered, answer_transcription<false>,
     Body::file},
    {"POST", "/v1/audio/translations", Guard::api, Lane::metered, answer_transcription<true>,
     Body::file},
});

}  // namespace

const Dialect kAudioDialect = {kAudioRoutes, write_openai_error, "[DONE]"};

}  // namespace tokenmill
