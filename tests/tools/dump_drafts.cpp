// A draft head's logits under teacher forcing, through the engine's own scheduler and drafter:
//
//   dump_drafts MODEL HEAD|mtp [reference]
//
// Each line of standard input is a prompt's length, and then token ids. Every step asks for three
// guesses, of which the first few are taken to be right. Standard output gets a record of fp32
// values for each guess: the count of known tokens, the depth, and the logits. Lines share the
// model's prefix cache, and every two of them the head's.

#include <cstdio>
#include <iostream>
#include <iterator>
#include <sstream>

#include "base/error.h"
#include "engine/speculation/model_drafter.h"
#include "model/draft/mtp.h"
#include "model/draft/speculators.h"
#include "scheduler/scheduler.h"

namespace tokenmill {
namespace {

constexpr int kDumpedDepth = 3;
constexpr ModelLimits kDumpLimits = {.rows = 24, .sequences = 1, .context = 256, .kv_blocks = 400};

class DraftDump {
 public:
  DraftDump(Model& model, DraftHead& head, ThreadPool& pool)
      : model_(model),
        head_(head),
        pool_(pool),
        scheduler_({.kv_blocks = kDumpLimits.kv_blocks,
                    .max_sequences = 1,
                    .max_rows = kDumpLimits.rows,
                    .context = kDumpLimits.context,
                    .layout = model.cache_layout()}) {}

  void run(int prompt, const std::vector<TokenId>& text) {
    if (runs_++ % 2 == 0) {
      drafter_ = make_model_drafter(head_, pool_, {kDumpLimits, model_.config().vocab_size});
    }
    Job job({.prompt = {text.begin(), text.begin() + prompt}}, kDumpLimits.context, {}, {});
    scheduler_.add(job, job.max_length());
    job.start();
    drafter_->prepare(job);
    for (int step = 0; job.known() + kDumpedDepth < std::ssize(text); ++step) {
      scheduler_.admit();
      if (job.remaining() == 1) draft(job, text, step);
      verify(job, text, step % (kDumpedDepth + 1));
    }
    drafter_->release(job);
    scheduler_.remove(job);
  }

 private:
  void draft(Job& job, const std::vector<TokenId>& text, int step) {
    for (int depth = 0; depth < kDumpedDepth; ++depth) {
      // Now and then the other drafters are sure enough without it.
      if (step % 5 != depth) ask(job, depth);
      job.extend_draft(text[job.tokens.size()]);
    }
  }

  void ask(Job& job, int depth) {
    CandidateSet named;
    const DraftQuery query{&job, &named, depth, 1};
    drafter_->propose({&query, 1});
    if (!named.model_choice) fail("the head gave no answer");
    const std::span<const float> logits = head_.logits(head_.block_shape() ? depth : 0, 1);
    const std::array place = {static_cast<float>(job.known()), static_cast<float>(depth)};
    std::fwrite(place.data(), sizeof(float), place.size(), stdout);
    std::fwrite(logits.data(), sizeof(float), logits.size(), stdout);
  }

  void verify(Job& job, const std::vector<TokenId>& text, int right_guesses) {
    for (int i = right_guesses; i < job.drafted; ++i) job.tokens[job.known() + i] ^= 1;
    const Batch& batch = scheduler_.plan(kDumpLimits.rows).batch;
    model_.forward(batch);
    for (const int row : batch.logit_rows) {
      job.reading_at(batch.positions[row]).scored->token = text[batch.positions[row] + 1];
    }
    job.verify(batch.rows());
    if (job.has_sampled()) drafter_->observe(job);
    DraftCounts counts;
    job.settle(counts);
    scheduler_.commit();
    if (job.remaining() == 0) job.advance({});
  }

  Model& model_;
  DraftHead& head_;
  ThreadPool& pool_;
  int runs_ = 0;
  Scheduler scheduler_;
  std::unique_ptr<ModelDrafter> drafter_;
};

}  // namespace
}  // namespace tokenmill

int main(int count, char** arguments) try {
  using namespace tokenmill;
  if (count < 3) fail("usage: dump_drafts MODEL HEAD|mtp [reference]");
  const std::vector<std::string_view> words(arguments + 2, arguments + count);
  ThreadPool pool(2);
  ModelOptions options;
  if (std::ranges::count(words, "reference") > 0) options.backend.device = Device::reference;
  const std::filesystem::path path = arguments[1];
  const auto checkpoint = open_checkpoint(path);
  const auto model = load_decoder(*checkpoint, path, options, pool, nullptr);
  const auto head = words[0] == "mtp" ? load_mtp_head(find_mtp_weights(path, model->config()),
                                                      *model, options, pool)
                                      : load_speculator({words[0], model->config()}, words[0],
                                                        *model, *checkpoint, options, pool);
  model->set_tap(head.get());
  model->reserve(kDumpLimits);
  head->reserve(kDumpLimits);
  DraftDump dump(*model, *head, pool);
  for (std::string line; std::getline(std::cin, line);) {
    std::istringstream ids(line);
    int prompt = 0;
    ids >> prompt;
    dump.run(prompt, {std::istream_iterator<TokenId>(ids), std::istream_iterator<TokenId>()});
  }
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
