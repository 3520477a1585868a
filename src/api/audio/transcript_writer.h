#pragma once

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "service/transcription.h"

namespace tokenmill {

enum class TranscriptFormat : uint8_t { json, text, srt, vtt, verbose_json };

/// By the names of OpenAI's `response_format`.
std::vector<std::pair<std::string, TranscriptFormat>> transcript_formats();

inline bool shows_times(TranscriptFormat format) {
  return format != TranscriptFormat::json && format != TranscriptFormat::text;
}

inline bool is_json_format(TranscriptFormat format) {
  return format == TranscriptFormat::json || format == TranscriptFormat::verbose_json;
}

/// Writes a transcript as it grows. Only the JSON formats keep it, to write it at its end.
class TranscriptWriter {
 public:
  TranscriptWriter(TranscriptFormat format, const SpeechRequest& request)
      : format_(format),
        translates_(request.translate),
        has_words_(request.word_times),
        temperature_(request.temperature) {}

  /// The next part of the document, which may be empty.
  std::string write(const TranscriptEvent& event);

 private:
  std::string write_cues(const std::vector<SpeechSegment>& segments);
  void keep_segment(const SpeechSegment& segment);
  std::string write_json(const TranscriptEvent& last) const;

  TranscriptFormat format_;
  bool translates_;
  bool has_words_;
  float temperature_;
  bool has_begun_ = false;
  bool has_text_ = false;
  int64_t segment_count_ = 0;
  std::string text_;
  std::string segments_ = "[";
  std::string words_ = "[";
};

}  // namespace tokenmill
