#include "api/audio/protocol.h"

#include <algorithm>
#include <array>
#include <optional>

#include "api/audio/multipart.h"
#include "api/common/data_url.h"
#include "api/common/unsupported.h"
#include "api/fields.h"
#include "base/base64.h"
#include "base/json.h"
#include "base/strings.h"
#include "text/utf8.h"

namespace tokenmill {
namespace {

constexpr size_t kMaxSpeechFieldBytes = size_t{64} << 10;
constexpr size_t kMaxFormNameBytes = 64;

/// A form has only text, so a field that JSON gives another type is read from its spelling.
Json form_value(std::string_view name, std::string_view text) {
  constexpr auto kTextFields = std::to_array<std::string_view>({"model", "prompt", "language"});
  constexpr size_t kLongestNumber = 32;
  if (text.size() > kMaxSpeechFieldBytes) {
    refuse_field(name, fmt::format("is over {} bytes", kMaxSpeechFieldBytes));
  }
  if (!is_valid_utf8(text)) refuse_field(name, "is not text in UTF-8");
  if (std::ranges::count(kTextFields, name) == 0 && text.size() <= kLongestNumber) {
    Json value = Json::parse(lowercase(text), nullptr, false);  // Python's forms say "True".
    if (value.is_number() || value.is_boolean()) return value;
  }
  return text;
}

/// The form's fields as the JSON spelling has them, but for the file.
Json read_audio_form(const ApiRequest& request, std::optional<std::string>& file) {
  Json fields = Json::object();
  for (const FormPart& part : parse_multipart_form(request.content_type, request.body)) {
    // Arrays come as name[] or name[0], and objects as name[member].
    const size_t bracket = part.name.find('[');
    const std::string name = part.name.substr(0, std::min(bracket, kMaxFormNameBytes));
    if (name == "file") {
      if (file) refuse_field("file", "may be given only once");
      file = part.content;
    } else if (!part.content.empty()) {
      Json value = form_value(name, part.content);
      Json& field = fields[name];
      if (bracket == std::string::npos && name != "timestamp_granularities") {
        field = std::move(value);
      } else {
        if (!field.is_array()) field = Json::array();
        field.push_back(std::move(value));
      }
    }
  }
  return fields;
}

/// vLLM's batch lines say `file_url`.
std::string read_encoded_file(Fields& fields) {
  const char* name = fields.find("file_url") != nullptr ? "file_url" : "file";
  const Json* given = fields.find(name);
  if (given == nullptr) refuse_field("file", "is required");
  if (!given->is_string()) refuse_field(name, "must be a string");
  const auto& text = given->get_ref<const std::string&>();
  std::optional<std::string> bytes =
      is_data_url(text) ? decode_data_url(text) : decode_base64(text);
  if (!bytes) refuse_field(name, "must be base64 or a data URL; no other URL or path is opened");
  return std::move(*bytes);
}

TranscriptFormat read_transcript_format(Fields& fields) {
  const std::string wanted = fields.text("response_format").value_or("json");
  for (const auto& [name, format] : transcript_formats()) {
    if (name == wanted) return format;
  }
  refuse_field("response_format", "must be json, text, srt, vtt or verbose_json");
}

bool wants_word_times(Fields& fields, TranscriptFormat format) {
  constexpr std::string_view kName = "timestamp_granularities";
  bool words = false;
  for (const Json& granularity : fields.array(kName)) {
    if (granularity != "word" && granularity != "segment") {
      refuse_field(kName, "may hold only 'word' and 'segment'");
    }
    words = words || granularity == "word";
  }
  if (words && format != TranscriptFormat::verbose_json) {
    refuse_field(kName, "needs the 'response_format' verbose_json for 'word'");
  }
  return words;
}

SpeechRequest read_speech_fields(Fields& fields) {
  SpeechRequest speech;
  speech.language = trimmed(fields.text("language").value_or(""));
  speech.prompt = fields.text("prompt").value_or("");
  if (speech.language.size() > kMaxFormNameBytes) refuse_field("language", "is not a language");
  if (speech.prompt.size() > kMaxSpeechFieldBytes) {
    refuse_field("prompt", fmt::format("is over {} bytes", kMaxSpeechFieldBytes));
  }
  speech.temperature = fields.number("temperature", 0, 2).value_or(0);
  if (const Json* seed = fields.find("seed")) {
    if (!seed->is_number_integer()) refuse_field("seed", "must be an integer");
    speech.seed = seed->get<uint64_t>();
  }
  return speech;
}

}  // namespace

ParsedTranscription parse_transcription(const ApiRequest& request, bool translate) {
  const bool is_form = is_multipart_form(request.content_type);
  if (!is_form && !trimmed(request.body).starts_with('{')) {
    fail<UsageError>("The body must be multipart/form-data with a 'file', or a JSON object.");
  }
  std::optional<std::string> file;
  const Json body = is_form ? read_audio_form(request, file) : request.json();
  Fields fields(body, "The request");
  ParsedTranscription parsed;
  parsed.request.model = fields.text("model");
  parsed.request.file = file ? std::move(*file) : read_encoded_file(fields);
  parsed.request.speech = read_speech_fields(fields);
  parsed.request.speech.translate = translate;
  parsed.format = read_transcript_format(fields);
  parsed.request.speech.timestamps = shows_times(parsed.format);
  parsed.request.speech.word_times = wants_word_times(fields, parsed.format);
  parsed.stream = fields.flag("stream").value_or(false);
  if (parsed.stream && shows_times(parsed.format)) {
    refuse_field("stream", "needs the 'response_format' json or text");
  }
  refuse_or_ignore_rest(fields, parsed.omissions,
                        {// OpenAI
                         {"include", "[[]]"},
                         {"chunking_strategy", R"(["auto"])"},
                         {"languages"},
                         {"keywords", "[[]]"},
                         {"known_speaker_names", "[[]]"},
                         {"known_speaker_references", "[[]]"},
                         // vLLM
                         {"to_language", translate ? R"(["en"])" : "[]"},
                         {"hotwords", R"([""])"},
                         {"top_p", "[1]"},
                         {"top_k", "[0, -1]"},
                         {"min_p", "[0]"},
                         {"frequency_penalty", "[0]"},
                         {"presence_penalty", "[0]"},
                         {"repetition_penalty", "[1]"},
                         // whisper.cpp and faster-whisper
                         {"translate", translate ? "[true]" : "[false]"},
                         {"beam_size", "[1, -1]"},
                         {"word_timestamps", "[false]"},
                         {"diarize", "[false]"}});
  return parsed;
}

}  // namespace tokenmill
