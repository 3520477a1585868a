#include <gtest/gtest.h>

#include "api/audio/multipart.h"
#include "api/audio/transcript_writer.h"
#include "support/expect_error.h"

namespace tokenmill {
namespace {

constexpr std::string_view kFormType = "Multipart/Form-Data; charset=utf-8; Boundary=\"a=b\"";

TEST(Multipart, TakesWhatTheRfcAllowsAndClientsSend) {
  const std::string body =
      "a preamble\r\n--a=b \t\r\n"
      "content-disposition: form-data; filename=\"x\\\"; name=no\"; name=\"file\"\r\n"
      "Content-Type: audio/wav\r\n\r\n"
      "\r\n\r\n--a=c--a=b\r\n"
      "\r\n--a=b\r\nContent-Disposition: form-data; name=model\r\n"
      "\r\n--a=b--\r\nan epilogue";
  ASSERT_TRUE(is_multipart_form(kFormType));
  const std::vector<FormPart> parts = parse_multipart_form(kFormType, body);
  ASSERT_EQ(parts.size(), 2U);
  EXPECT_EQ(parts[0].name, "file");
  EXPECT_EQ(parts[0].content, "\r\n\r\n--a=c--a=b\r\n");
  EXPECT_EQ(parts[1].name, "model");
  EXPECT_EQ(parts[1].content, "");
}

TEST(Multipart, NamesWhatIsWrong) {
  const std::string part = "--a=b\r\nContent-Disposition: form-data; name=a\r\n\r\n1\r\n";
  std::string many;
  for (size_t i = 0; i <= kMaxFormParts; ++i) many += part;
  EXPECT_ERROR(parse_multipart_form("multipart/form-data", part), "no boundary");
  EXPECT_ERROR(parse_multipart_form(kFormType, ""), "closing boundary");
  EXPECT_ERROR(parse_multipart_form(kFormType, part), "closing boundary");
  EXPECT_ERROR(parse_multipart_form(kFormType, many + "--a=b--"), "too many parts");
  EXPECT_ERROR(parse_multipart_form(kFormType, "--a=b\r\nA: b\r\n\r\n1\r\n--a=b--"), "no name");
}

TEST(TranscriptWriter, SpokenTextStaysTextInSubtitles) {
  const TranscriptEvent event = {
      .segments = {{.end = 1, .text = " "},
                   {.start = 59.9996, .end = 3723.04, .text = " a\n\n<b> --> &"}},
      .last = true};
  EXPECT_EQ(TranscriptWriter(TranscriptFormat::srt, {}).write(event),
            "1\n00:01:00,000 --> 01:02:03,040\na  <b> -> &\n\n");
  EXPECT_EQ(TranscriptWriter(TranscriptFormat::vtt, {}).write(event),
            "WEBVTT\n\n00:01:00.000 --> 01:02:03.040\na  &lt;b&gt; --&gt; &amp;\n\n");
}

}  // namespace
}  // namespace tokenmill
