#include <gmock/gmock.h>

#include "api/json_writer.h"
#include "base/json.h"
#include "http/wire.h"
#include "service/admission.h"

namespace tokenmill {
namespace {

/// The status that `action` throws, or 0.
template <typename Action>
int thrown_status(const Action& action) {
  try {
    action();
  } catch (const ApiError& error) {
    return error.status;
  }
  return 0;
}

/// Feeds `bytes` in pieces of `size`, and returns what the parser left.
std::string feed_parser(RequestParser& parser, std::string_view bytes, size_t size) {
  std::string input;
  for (size_t at = 0; at < bytes.size(); at += size) {
    input += bytes.substr(at, size);
    parser.parse(input);
    parser.parse(input);  // It pauses after the head.
  }
  return input;
}

TEST(RequestParser, ReadsTheSameWhereverTheBytesAreCut) {
  const std::string bytes =
      "POST /a%20b?x=1&model=m%2Fn HTTP/1.1\r\nX-Thing: Value\r\nTransfer-Encoding: chunked\r\n\r\n"
      "3\r\nabc\r\n2;extension\r\nde\r\n0\r\nLate: 1\r\n\r\nNEXT";
  for (size_t size = 1; size <= bytes.size(); ++size) {
    RequestParser parser(5);
    EXPECT_EQ(feed_parser(parser, bytes, size), "NEXT");
    ASSERT_TRUE(parser.done());
    EXPECT_EQ(parser.body(), "abcde");
    EXPECT_EQ(parser.head().path(), "/a b");
    EXPECT_EQ(parser.head().query("model"), "m/n");
    EXPECT_EQ(parser.head().header("x-thing"), "Value");
    EXPECT_EQ(parser.head().header("late"), "");
  }
}

TEST(RequestParser, ReadsAnEmptyChunkedBodyAByteAtATime) {
  RequestParser parser(5);
  EXPECT_EQ(
      feed_parser(parser, "POST / HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\nNEXT", 1),
      "NEXT");
  EXPECT_TRUE(parser.done());
}

TEST(RequestParser, RefusesWhatIsEndlessOrAmbiguous) {
  const auto status = [](const std::string& rest) {
    RequestParser parser(5);
    return thrown_status([&] { feed_parser(parser, "POST / HTTP/1.1\r\n" + rest, 1000); });
  };
  const std::string chunked = "Transfer-Encoding: chunked\r\n\r\n";
  const std::string endless(2 * kMaxHeadBytes, 'a');
  EXPECT_EQ(status("Content-Length: 6\r\n\r\n"), 413);
  EXPECT_EQ(status(chunked + "3\r\nabc\r\n3\r\nabc\r\n"), 413);
  EXPECT_EQ(status("A: " + endless), 431);
  EXPECT_EQ(status(chunked + "1;" + endless), 400);
  EXPECT_EQ(status("Content-Length: 1\r\n" + chunked), 400);
  EXPECT_EQ(status("Content-Length: 1\r\nContent-Length: 2\r\n\r\n"), 400);
}

TEST(JsonWriter, WritesWhatAParserReadsBack) {
  const std::string awkward("\"\\\n\r\0\x7f é\u2028 ", 13);
  std::string text;
  JsonWriter json(text);
  json.begin_object().field(awkward, awkward).key("list").begin_array();
  json.value(-1).value(0.1F).value(2.0).null().value("\xff").end_array().end_object();

  const Json read = parse_json(text, "test");
  EXPECT_EQ(read[awkward], awkward);
  EXPECT_EQ(read["list"], Json::array({-1, 0.1F, 2.0, nullptr, "\uFFFD"}));
  EXPECT_TRUE(read["list"][2].is_number_float());
  EXPECT_EQ(text.find("\u2028"), std::string::npos);
}

TEST(RateBucket, RefillsEvenlyUpToAMinutesWorth) {
  const Instant start = steady_now();
  RateBucket bucket(60);
  bucket.spend(69, start);
  EXPECT_EQ(bucket.seconds_until_ready(start), 10);
  EXPECT_EQ(bucket.seconds_until_ready(seconds_after(start, 9.5)), 1);
  EXPECT_EQ(bucket.seconds_until_ready(seconds_after(start, 10)), 0);
  bucket.spend(61, seconds_after(start, 1000));
  EXPECT_EQ(bucket.seconds_until_ready(seconds_after(start, 1000)), 2);
}

TEST(Admission, AFullQueueStillTakesATenantUnderItsShare) {
  Admission admission({.max_queued = 4}, 2);
  std::vector<std::unique_ptr<Admission::Ticket>> tickets;
  const auto admit = [&](int tenant, int sequences, const char* model = "m") {
    return thrown_status(
        [&] { tickets.push_back(admission.admit({tenant, model, sequences}, 1, steady_now())); });
  };
  EXPECT_EQ(admit(0, 5), 0);
  EXPECT_EQ(admit(0, 1), 429);
  EXPECT_EQ(admit(0, 1, "other"), 0);
  EXPECT_EQ(admit(1, 2), 0);
  EXPECT_EQ(admit(1, 1), 429);
  tickets.front()->release(3);
  EXPECT_EQ(admit(0, 1), 0);
  tickets.clear();
  EXPECT_EQ(admit(0, 4), 0);
  EXPECT_EQ(admit(0, 1), 0);
}

}  // namespace
}  // namespace tokenmill
