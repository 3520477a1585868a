#include "text/grammar/schema/formats.h"

#include <fmt/format.h>

#include <map>

namespace tokenmill::grammar {
namespace {

std::map<std::string, StringFormat> make_string_formats() {
  const std::string date =
      R"(([1-9]\d{3}-((0[1-9]|1[0-2])-(0[1-9]|1\d|2[0-8])|(0[13-9]|1[0-2])-(29|30))"
      R"(|(0[13578]|1[02])-31)|([1-9]\d(0[48]|[2468][048]|[13579][26]))"
      R"(|([2468][048]|[13579][26])00)-02-29))";
  const std::string time =
      R"(([01]\d|2[0-3]):[0-5]\d:[0-5]\d(\.\d{1,9})?(Z|[+-]([01]\d|2[0-3]):[0-5]\d))";
  const std::string days = fmt::format("({0}D|{0}M({0}D)?|{0}Y({0}M({0}D)?)?)", R"(\d{1,4})");
  const std::string hours = fmt::format("T({0}S|{0}M({0}S)?|{0}H({0}M({0}S)?)?)", R"(\d{1,4})");
  const std::string domain = R"(([a-z\d]+(-[a-z\d]+)*\.)*[a-z]+)";
  const std::string label = R"([a-zA-Z\d]([a-zA-Z\d-]{0,30}[a-zA-Z\d])?)";
  const std::string octet = R"((25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d))";
  const std::string hex = R"([\da-fA-F])";
  const std::string group = hex + "{1,4}";
  const std::string in_uri = R"(([\w.~!$&'()*+,;=:@/-]|%[\dA-F]{2}))";

  const std::string ipv4 = fmt::format(R"({0}(\.{0}){{3}})", octet);
  const std::string rest_of_uri = fmt::format(R"((\?({0}|\?)*)?(#({0}|\?)*)?)", in_uri);
  const std::string uri = fmt::format(
      R"(([a-z][a-z\d]*://({0}|{1})(:\d{{1,4}})?(/{2}*)?|file:///{2}*|(urn|mailto|tel|data):[\w+]{2}*){3})",
      domain, ipv4, in_uri, rest_of_uri);
  const std::string relative = fmt::format(R"((/?[\w.~@+-]+(/{}*)?|/)?{})", in_uri, rest_of_uri);
  const std::string variable = R"(\w+(\*|:[1-9]\d?)?)";
  const std::string pointer = "(/([^/~]|~[01])*)*";
  // What every dialect reads, with one level of groups and the ranges that people write.
  const std::string atom = R"([^\\^$*+?()[\]{}|]|\\[dDsSwW\\^$.*+?()[\]{}|/])"
                           R"(|\[\^?([\w .,:@/+]|a-z|A-Z|a-f|A-F|0-9|1-9|\\[dsw.-])+-?\])";
  const std::string times = R"(([*+?]\??|\{\d{1,2},?\}|\{[01],[1-9]\d?\})?)";
  const std::string flat = fmt::format(R"(({}){}|[|^$])", atom, times);

  const StringFormat email = {R"([\w+-]+(\.[\w+-]+)*@[a-z\d]+(-[a-z\d]+)*\.)" + domain, ".*@.*"};
  const std::string hostname = fmt::format(R"({0}(\.{0}){{0,5}})", label);
  const StringFormat absolute = {uri, R"([a-zA-Z][a-zA-Z\d+.-]*:[^ ]*)"};
  const StringFormat reference = {uri + "|" + relative, "[^ ]*"};
  const std::string any_date = R"(\d{4}-\d\d-\d\d)";
  std::map<std::string, StringFormat> formats = {
      {"date", {date, any_date}},
      {"time", {time, R"(\d\d:\d\d:\d\d.*)"}},
      {"date-time", {date + "T" + time, any_date + ".+"}},
      {"duration", {fmt::format(R"(P({0}({1})?|{1}|\d{{1,4}}W))", days, hours), "[+-]?[pP].*"}},
      {"email", email},
      {"idn-email", email},
      {"hostname", {hostname, "[^ :/@]+"}},
      {"idn-hostname",
       {fmt::format(R"({0}(\.{0}){{0,5}})", R"([a-z\d]{1,15}(-[a-z\d]{1,15})?)"), "[^ :/@]*"}},
      {"ipv4", {ipv4, R"(\d+(\.\d+){3})"}},
      {"ipv6",
       {fmt::format("({0}:){{7}}{0}|({0}(:{0}){{0,2}})?::({0}(:{0}){{0,3}})?", group),
        R"([\da-fA-F]*:[\da-fA-F]*:.*)"}},
      {"uri", absolute},
      {"iri", absolute},
      {"uri-reference", reference},
      {"iri-reference", reference},
      {"uri-template",
       {fmt::format(R"(([\w.~!$&()*+,;=:@/?#-]|%[\dA-F]{{2}}|\{{[+#./;?&]?{0}(,{0})*\}})*)",
                    variable),
        ".*"}},
      {"json-pointer", {pointer, "(/.*)?"}},
      {"relative-json-pointer", {fmt::format("(0|[1-9]{{1,3}})(#|{})", pointer), R"(\d.*)"}},
      {"regex", {fmt::format(R"(({0}|\((\?:)?({0})*\){1})*)", flat, times), ".*"}},
      {"uuid", {fmt::format("{0}{{8}}(-{0}{{4}}){{3}}-{0}{{12}}", hex), ".{8}(-.{4}){3}-.*"}}};
  // Pydantic's.
  for (const char version : {'1', '3', '4', '5', '6', '7', '8'}) {
    formats[fmt::format("uuid{}", version)] = {
        fmt::format("{0}{{8}}-{0}{{4}}-{1}{0}{{3}}-[89abAB]{0}{{3}}-{0}{{12}}", hex, version),
        ".*"};
  }
  return formats;
}

}  // namespace

const StringFormat* find_string_format(const std::string& name) {
  static const auto kFormats = make_string_formats();
  const auto found = kFormats.find(name);
  return found == kFormats.end() ? nullptr : &found->second;
}

}  // namespace tokenmill::grammar
