#pragma once

#include "api/audio/transcript_writer.h"
#include "api/dialect.h"
#include "service/transcription.h"

namespace tokenmill {

struct ParsedTranscription {
  TranscriptionRequest request;
  TranscriptFormat format = TranscriptFormat::json;
  bool stream = false;
  Omissions omissions;
};

/// Reads OpenAI's form, or the same fields as JSON with the file in base64. Throws a 400.
ParsedTranscription parse_transcription(const ApiRequest& request, bool translate);

}  // namespace tokenmill
