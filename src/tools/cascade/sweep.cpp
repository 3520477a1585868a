#include "tools/cascade/sweep.h"

#include <fmt/core.h>

#include "api/json_writer.h"
#include "service/cascade_rule.h"

namespace tokenmill {
namespace {

constexpr int kThresholdSteps = 20;

/// One prompt's result, or the mean of many. The defaults add nothing to a sum.
struct SweepFigures {
  double escalated = 0;
  double first_token_s = 0;
  double latency_s = 0;
  double same_answer = 0;
  double token_agreement = 0;
};

SweepFigures escalated_after(double seconds, const TimedAnswer& large) {
  return {1, seconds + large.seconds.front(), seconds + large.seconds.back(), 1, 1};
}

/// Replays the small model's tokens as the server would see them arrive.
SweepFigures replay_trial(const CascadeTrial& trial, double threshold, int opening_tokens) {
  if (!trial.small) return escalated_after(0, trial.large);
  const TimedAnswer& small = *trial.small;
  OpeningConfidence confidence(opening_tokens);
  double now = 0;
  for (size_t index = 0; !confidence.settled(); ++index) {
    now = small.seconds[index];
    confidence.add(small.tokens[index]);
    if (index + 1 == small.tokens.size()) confidence.end();
    if (confidence.under(threshold)) return escalated_after(now, trial.large);
  }
  return {0, now, small.seconds.back(), trial.same_text ? 1.0 : 0.0, trial.token_agreement};
}

template <typename Outcome>
SweepFigures mean_figures(std::span<const CascadeTrial> trials, const Outcome& outcome) {
  SweepFigures mean;
  for (const auto figure :
       {&SweepFigures::escalated, &SweepFigures::first_token_s, &SweepFigures::latency_s,
        &SweepFigures::same_answer, &SweepFigures::token_agreement}) {
    for (const CascadeTrial& trial : trials) mean.*figure += outcome(trial).*figure;
    mean.*figure /= trials.size();
  }
  return mean;
}

struct SweepRow {
  double threshold;
  SweepFigures figures;
  double token_agreement_by_chance;  ///< If as many prompts were escalated at random.
};

std::vector<SweepRow> sweep_rows(std::span<const CascadeTrial> trials, int opening_tokens) {
  std::vector<SweepRow> rows;
  for (int step = 0; step <= kThresholdSteps; ++step) {
    const double threshold = static_cast<double>(step) / kThresholdSteps;
    const SweepFigures figures = mean_figures(trials, [&](const CascadeTrial& trial) {
      return replay_trial(trial, threshold, opening_tokens);
    });
    const SweepFigures least = rows.empty() ? figures : rows.front().figures;
    const double kept = least.escalated < 1 ? (1 - figures.escalated) / (1 - least.escalated) : 0;
    rows.push_back({threshold, figures, 1 - kept * (1 - least.token_agreement)});
  }
  return rows;
}

std::string sweep_json(size_t prompts, const std::vector<SweepRow>& rows,
                       const SweepFigures& large) {
  std::string text;
  JsonWriter json(text);
  json.begin_object().field("prompts", prompts).key("large_alone").begin_object();
  json.field("first_token_s", large.first_token_s).field("latency_s", large.latency_s);
  json.end_object().key("thresholds").begin_array();
  for (const auto& [threshold, figures, by_chance] : rows) {
    json.begin_object().field("threshold", threshold).field("escalated", figures.escalated);
    json.field("first_token_s", figures.first_token_s).field("latency_s", figures.latency_s);
    json.field("same_answer", figures.same_answer);
    json.field("token_agreement", figures.token_agreement);
    json.field("token_agreement_by_chance", by_chance).end_object();
  }
  json.end_array().end_object();
  return text + '\n';
}

std::string sweep_table(size_t prompts, const std::vector<SweepRow>& rows,
                        const SweepFigures& large) {
  std::string text = fmt::format(
      "Means over {} prompts\n"
      "  Threshold  Escalated  First token    Latency  Same answer  Token agreement  By chance\n",
      prompts);
  const auto add = [&](const std::string& label, const SweepFigures& figures, double by_chance) {
    text += fmt::format("{:>11}{:>10.1f}%{:>11.3f} s{:>9.3f} s{:>12.1f}%{:>16.1f}%{:>10.1f}%\n",
                        label, 100 * figures.escalated, figures.first_token_s, figures.latency_s,
                        100 * figures.same_answer, 100 * figures.token_agreement, 100 * by_chance);
  };
  double shown = -1;
  for (const SweepRow& row : rows) {
    if (row.figures.escalated == shown) continue;
    shown = row.figures.escalated;
    add(fmt::format("{:.2f}", row.threshold), row.figures, row.token_agreement_by_chance);
  }
  add("large alone", large, 1);
  return text;
}

}  // namespace

std::string format_cascade_sweep(std::span<const CascadeTrial> trials, int opening_tokens,
                                 bool json) {
  const std::vector<SweepRow> rows = sweep_rows(trials, opening_tokens);
  const SweepFigures large = mean_figures(
      trials, [](const CascadeTrial& trial) { return escalated_after(0, trial.large); });
  return json ? sweep_json(trials.size(), rows, large) : sweep_table(trials.size(), rows, large);
}

}  // namespace tokenmill
