#include <gmock/gmock.h>

#include "tools/bench/reply.h"
#include "tools/bench/report.h"

namespace tokenmill {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

TEST(LoopbackUrl, GoesByTheHostAlone) {
  for (const char* url : {"http://localhost:8000/v1", "https://LocalHost", "http://127.0.0.1",
                          "http://127.8.0.1:80", "http://[::1]:8000/v1"}) {
    EXPECT_TRUE(is_loopback_url(url)) << url;
  }
  for (const char* url :
       {"http://localhost.example/v1", "http://127.0.0.1.example", "http://127.0.0.1:80@a.example",
        "http://a.example/localhost", "http://192.0.2.1", "http://[2001:db8::1]", "http://"}) {
    EXPECT_FALSE(is_loopback_url(url)) << url;
  }
}

TEST(StreamedReply, TimesOnlyEventsThatCarryOutput) {
  StreamedReply reply;
  reply.read(": waiting\n\n", 1);
  reply.read(R"(data: {"choices":[{"delta":{"role":"assistant","content":""}}]})"
             "\n\n",
             2);
  reply.read(R"(data: {"choices":[{"delta":{"reasoning_content":"a"}}]})"
             "\n\n",
             3);
  reply.read(R"(data: {"choices":[{"delta":{"content":"b"}}]})"
             "\n\n",
             5);
  reply.read(R"(data: {"choices":[{"delta":{},"finish_reason":"stop"}]})"
             "\n\n",
             6);
  const RequestResult result = reply.finish(200, 7);
  EXPECT_EQ(result.failure, "");
  EXPECT_EQ(result.first_token, 3);
  EXPECT_THAT(result.gaps, ElementsAre(2));
  EXPECT_EQ(result.total, 7);
}

TEST(StreamedReply, ReadsEventsCutAnywhere) {
  const std::string_view stream =
      "id: 1\r\ndata:{\"choices\":\r\ndata: [{\"text\":\"é\"}]}\r\n\r\n"
      "data: {\"usage\":{\"completion_tokens\":4}}\r\rdata: [DONE]\n";
  for (size_t cut = 0; cut <= stream.size(); ++cut) {
    StreamedReply reply;
    reply.read(stream.substr(0, cut), 0);
    reply.read(stream.substr(cut), 0);
    const RequestResult result = reply.finish(200, 0);
    EXPECT_EQ(result.failure, "") << cut;
    EXPECT_EQ(result.output_events, 1) << cut;
    EXPECT_EQ(result.output_tokens, 4) << cut;
  }
}

TEST(StreamedReply, StopsAtAnEndlessLine) {
  StreamedReply reply;
  EXPECT_FALSE(reply.read(std::string(2 << 20, 'x'), 0));
  EXPECT_EQ(reply.abort("stopped").failure, "event over 1 MiB");
}

TEST(LoadReport, InterpolatesPercentilesOverCompletedRequests) {
  LoadRun run{.seconds = 2, .results = {{.failure = "HTTP 500", .total = 99}}};
  for (const double total : {3.0, 1.0, 2.0})
    run.results.push_back({.total = total, .output_tokens = 10});
  const std::string report = format_load_report({}, run);
  EXPECT_THAT(report, HasSubstr("Output tokens  30, 15.0/s"));
  EXPECT_THAT(report, HasSubstr("total             2000.0    2000.0    2800.0    2980.0"));
  EXPECT_THAT(report, HasSubstr("1  HTTP 500"));
}

}  // namespace
}  // namespace tokenmill
