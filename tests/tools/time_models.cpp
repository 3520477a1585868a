// Times models in turn within one process, so that a machine's drift meets them all alike:
//
//   time_models ROUNDS MODEL...
//
// Prints a line for each round, with each model's seconds for a prefill and then for decode steps.

#include <chrono>
#include <iostream>

#include "base/error.h"
#include "base/machine.h"
#include "base/solo_batch.h"
#include "model/load.h"

namespace tokenmill {
namespace {

constexpr int kTimedPrompt = 128;
constexpr int kTimedSteps = 8;
constexpr int kTimedContext = kTimedPrompt + kTimedSteps;

SoloBatch timed_batches(const Model& model) {
  return {model.cache_layout(), kTimedContext, kTimedPrompt};
}

double seconds_for_step(Model& model, int first, int rows) {
  SoloBatch solo = timed_batches(model);
  const Batch& batch = solo.next(std::vector<TokenId>(rows, 1), first, 1);
  const auto start = std::chrono::steady_clock::now();
  model.forward(batch);
  model.logits(0, 1);
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

}  // namespace
}  // namespace tokenmill

int main(int count, char** arguments) try {
  using namespace tokenmill;
  if (count < 3) fail("usage: time_models ROUNDS MODEL...");
  ThreadPool pool(default_thread_count());
  std::vector<std::unique_ptr<Model>> models;
  for (const char* path : std::span(arguments + 2, count - 2)) {
    models.push_back(load_model(path, {}, pool));
    models.back()->reserve(
        {kTimedPrompt, 1, kTimedContext, timed_batches(*models.back()).blocks()});
  }
  for (int round = std::stoi(arguments[1]); round > 0; --round) {
    for (const std::unique_ptr<Model>& model : models) {
      const double prefill = seconds_for_step(*model, 0, kTimedPrompt);
      double decode = 0;
      for (int step = 0; step < kTimedSteps; ++step) {
        decode += seconds_for_step(*model, kTimedPrompt + step, 1);
      }
      std::cout << prefill << ' ' << decode << ' ';
    }
    std::cout << '\n';
  }
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
