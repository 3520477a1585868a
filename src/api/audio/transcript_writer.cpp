#include "api/audio/transcript_writer.h"

#include <algorithm>
#include <cmath>

#include "api/json_writer.h"
#include "base/strings.h"
#include "engine/speech/languages.h"

namespace tokenmill {
namespace {

std::string cue_time(double seconds, char decimal_sign) {
  const int64_t ms = std::llround(seconds * 1000);
  return fmt::format("{:02}:{:02}:{:02}{}{:03}", ms / 3'600'000, ms / 60'000 % 60, ms / 1000 % 60,
                     decimal_sign, ms % 1000);
}

/// One line that no player takes for the cue's end, for times or, in WebVTT, for markup.
std::string cue_text(std::string_view text, bool is_vtt) {
  std::string line;
  for (const char byte : trimmed(text)) {
    if (byte == '\n' || byte == '\r') {
      line += ' ';
    } else if (is_vtt && (byte == '&' || byte == '<' || byte == '>')) {
      line += byte == '&' ? "&amp;" : byte == '<' ? "&lt;" : "&gt;";
    } else {
      while (byte == '>' && line.ends_with("--")) line.pop_back();
      line += byte;
    }
  }
  return line;
}

double in_whole_milliseconds(double seconds) {
  return std::round(seconds * 1000) / 1000;
}

}  // namespace

std::vector<std::pair<std::string, TranscriptFormat>> transcript_formats() {
  using enum TranscriptFormat;
  return {
      {"json", json}, {"text", text}, {"srt", srt}, {"vtt", vtt}, {"verbose_json", verbose_json}};
}

std::string TranscriptWriter::write(const TranscriptEvent& event) {
  if (format_ == TranscriptFormat::srt || format_ == TranscriptFormat::vtt) {
    return write_cues(event.segments);
  }
  std::string text = event.text;
  if (!has_text_) text.erase(0, text.find_first_not_of(kBlankBytes));
  has_text_ = has_text_ || !text.empty();
  if (format_ == TranscriptFormat::text) return event.last ? text + '\n' : text;
  text_ += text;
  if (format_ == TranscriptFormat::verbose_json) {
    for (const SpeechSegment& segment : event.segments) keep_segment(segment);
  }
  return event.last ? write_json(event) : "";
}

std::string TranscriptWriter::write_cues(const std::vector<SpeechSegment>& segments) {
  const bool is_vtt = format_ == TranscriptFormat::vtt;
  const char decimal_sign = is_vtt ? '.' : ',';
  std::string out = is_vtt && !std::exchange(has_begun_, true) ? "WEBVTT\n\n" : "";
  for (const SpeechSegment& segment : segments) {
    const std::string text = cue_text(segment.text, is_vtt);
    if (text.empty()) continue;
    if (!is_vtt) out += fmt::format("{}\n", ++segment_count_);
    out += fmt::format("{} --> {}\n{}\n\n", cue_time(segment.start, decimal_sign),
                       cue_time(segment.end, decimal_sign), text);
  }
  return out;
}

void TranscriptWriter::keep_segment(const SpeechSegment& segment) {
  JsonWriter json(segments_);
  json.begin_object().field("id", segment_count_++).field("seek", segment.seek);
  json.field("start", in_whole_milliseconds(segment.start));
  json.field("end", in_whole_milliseconds(segment.end)).field("text", segment.text);
  json.key("tokens").array(segment.tokens).field("temperature", temperature_);
  json.field("avg_logprob", segment.avg_logprob);
  json.field("compression_ratio", segment.compression_ratio);
  json.field("no_speech_prob", segment.no_speech_prob).end_object();
  JsonWriter words(words_);
  for (const SpeechWord& word : segment.words) {
    words.begin_object().field("word", trimmed(word.text));
    words.field("start", in_whole_milliseconds(word.start));
    words.field("end", in_whole_milliseconds(word.end)).end_object();
  }
}

std::string TranscriptWriter::write_json(const TranscriptEvent& last) const {
  return json_object([&](JsonWriter& json) {
    json.field("text", text_);
    if (format_ == TranscriptFormat::verbose_json) {
      json.field("task", translates_ ? "translate" : "transcribe");
      json.field("language", translates_ ? "english" : speech_language_name(last.language));
      json.field("duration", in_whole_milliseconds(last.seconds));
      json.key("segments").raw(segments_).end_array();
      if (has_words_) json.key("words").raw(words_).end_array();
    }
    json.key("usage").begin_object().field("type", "duration");
    json.field("seconds", std::llround(std::ceil(last.seconds))).end_object();
  });
}

}  // namespace tokenmill
