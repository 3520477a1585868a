#include "tools/bench/report.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <numeric>

#include "base/json.h"
#include "tools/bench/draft_report.h"

namespace tokenmill {
namespace {

/// In milliseconds, interpolating between ranks. Null without samples.
Json latency_summary(std::vector<double> seconds) {
  if (seconds.empty()) return {};
  std::sort(seconds.begin(), seconds.end());
  const auto count = static_cast<double>(seconds.size());
  Json summary = {{"mean", 1000 * std::accumulate(seconds.begin(), seconds.end(), 0.0) / count}};
  for (const int percent : {50, 90, 99}) {
    const double rank = (count - 1) * percent / 100;
    const auto below = static_cast<size_t>(rank);
    const double step = seconds[std::min(below + 1, seconds.size() - 1)] - seconds[below];
    summary[fmt::format("p{}", percent)] =
        1000 * (seconds[below] + (step * (rank - static_cast<double>(below))));
  }
  return summary;
}

Json failures_by_cause(const std::vector<RequestResult>& results) {
  Json causes = Json::object();
  for (const RequestResult& result : results) {
    if (result.failure.empty()) continue;
    Json& cause = causes[result.failure];
    if (cause.is_null()) cause = {{"count", 0}, {"example", result.detail}};
    cause["count"] = cause["count"].get<int>() + 1;
  }
  return causes;
}

Json load_figures(const LoadOptions& options, const LoadRun& run) {
  std::vector<double> first_token;
  std::vector<double> gaps;
  std::vector<double> total;
  int64_t prompt_tokens = 0;
  int64_t output_tokens = 0;
  int without_usage = 0;
  for (const RequestResult& result : run.results) {
    if (!result.failure.empty()) continue;
    first_token.push_back(result.first_token);
    gaps.insert(gaps.end(), result.gaps.begin(), result.gaps.end());
    total.push_back(result.total);
    prompt_tokens += result.prompt_tokens.value_or(0);
    output_tokens += result.output_tokens.value_or(result.output_events);
    if (!result.output_tokens) ++without_usage;
  }
  const auto per_second = [&](auto count) { return static_cast<double>(count) / run.seconds; };
  return {{"version", 1},
          {"model", run.model},
          {"seed", run.seed},
          {"concurrency", options.concurrency},
          {"request_rate", options.request_rate ? Json(*options.request_rate) : Json()},
          {"duration_s", run.seconds},
          {"completed", total.size()},
          {"failed", run.results.size() - total.size()},
          {"failures", failures_by_cause(run.results)},
          {"requests_without_usage", without_usage},
          {"prompt_tokens", prompt_tokens},
          {"output_tokens", output_tokens},
          {"requests_per_s", per_second(total.size())},
          {"prompt_tokens_per_s", per_second(prompt_tokens)},
          {"output_tokens_per_s", per_second(output_tokens)},
          {"speculation", run.drafts ? drafts_as_json(*run.drafts) : Json()},
          {"first_token_ms", latency_summary(first_token)},
          {"inter_token_ms", latency_summary(std::move(gaps))},
          {"total_ms", latency_summary(total)}};
}

std::string load_figures_as_text(const Json& figures, const LoadRun& run) {
  const auto number = [&](const char* key) { return figures[key].get<double>(); };
  std::string text = fmt::format(
      "Model          {}\n"
      "Seed           {}\n"
      "Requests       {} completed and {} failed in {:.2f} s, {:.2f}/s\n"
      "Prompt tokens  {:.0f}, {:.1f}/s\n"
      "Output tokens  {:.0f}, {:.1f}/s\n",
      dump_json(figures["model"]), dump_json(figures["seed"]), figures["completed"].get<int>(),
      figures["failed"].get<int>(), number("duration_s"), number("requests_per_s"),
      number("prompt_tokens"), number("prompt_tokens_per_s"), number("output_tokens"),
      number("output_tokens_per_s"));
  if (run.drafts) text += fmt::format("Speculation    {}\n", describe_drafts(*run.drafts));
  if (const int count = figures["requests_without_usage"].get<int>(); count > 0) {
    text += fmt::format("{} replies had no usage: their events are counted as tokens.\n", count);
  }

  text +=
      fmt::format("\n{:<14}{:>10}{:>10}{:>10}{:>10}\n", "Latency, ms", "mean", "p50", "p90", "p99");
  for (const auto& [label, key] :
       std::array<std::pair<const char*, const char*>, 3>{{{"first token", "first_token_ms"},
                                                           {"inter-token", "inter_token_ms"},
                                                           {"total", "total_ms"}}}) {
    text += fmt::format("{:<14}", label);
    for (const Json& value : figures[key]) text += fmt::format("{:>10.1f}", value.get<double>());
    text += figures[key].is_null() ? "  no samples\n" : "\n";
  }

  if (!figures["failures"].empty()) text += "\nFailures\n";
  for (const auto& cause : figures["failures"].items()) {
    const auto example = cause.value()["example"].get<std::string>();
    text += fmt::format("{:>6}  {}{}{}\n", cause.value()["count"].get<int>(), cause.key(),
                        example.empty() ? "" : ": ", example);
  }
  return text;
}

}  // namespace

std::string format_load_report(const LoadOptions& options, const LoadRun& run) {
  const Json figures = load_figures(options, run);
  return options.json ? dump_json(figures) + '\n' : load_figures_as_text(figures, run);
}

}  // namespace tokenmill
