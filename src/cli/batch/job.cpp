#include "cli/batch/job.h"

#include <algorithm>
#include <condition_variable>
#include <mutex>
#include <tuple>
#include <utility>

#include "base/error.h"
#include "base/files.h"
#include "base/json.h"
#include "base/log.h"
#include "base/progress_meter.h"
#include "cli/batch/entry.h"
#include "cli/batch/identity.h"
#include "cli/batch/journal.h"
#include "hub/resolve.h"

namespace tokenmill::batch {
namespace {

// Lines are read, ordered and answered a window at a time, which bounds the memory.
constexpr size_t kWindowLines = 50'000;
constexpr size_t kWindowBytes = size_t{64} << 20;
constexpr uint64_t kMostLoggedFaults = 5;

/// The file that the results will replace. A link is followed, so that it stays a link.
std::filesystem::path checked_output(const JobOptions& options) {
  if (options.output == "-" || options.output.filename().empty() ||
      (exists(options.output) && !is_regular_file(options.output))) {
    fail<UsageError>("the output must be a file, beside which the job's journal is kept");
  }
  if (std::error_code ignored; equivalent(options.input, options.output, ignored)) {
    fail<UsageError>("the output would replace the input");
  }
  return is_symlink(options.output) ? weakly_canonical(options.output) : options.output;
}

/// Passes the requests that have ended from the API's thread to the job's.
class EndedRequests {
 public:
  void add(size_t index) {
    const std::lock_guard lock(mutex_);
    indices_.push_back(index);
    changed_.notify_one();
  }

  /// Waits for at most a second, so that the progress stays current.
  std::vector<size_t> take() {
    std::unique_lock lock(mutex_);
    changed_.wait_for(lock, std::chrono::seconds(1), [this] { return !indices_.empty(); });
    return std::exchange(indices_, {});
  }

 private:
  std::mutex mutex_;
  std::condition_variable changed_;
  std::vector<size_t> indices_;
};

class BatchJob {
 public:
  explicit BatchJob(const JobOptions& options)
      : options_(options),
        output_path_(checked_output(options)),
        input_(options.input),
        parser_(options.seed, !options.settings.model.names.empty()),
        output_(output_path_),
        journal_(output_path_.string() + ".journal"),
        server_(options.settings.server_options()) {}

  void run() {
    // Before the model, so that an unreadable input starts no download.
    std::vector<Entry> window = read_window();
    RuntimeOptions& runtime = server_.models.front().runtime;
    runtime.model =
        resolve_model(runtime.model, runtime.revision,
                      runtime.loading.random_weights ? ModelParts::text : ModelParts::everything);
    journal_.begin(job_identity(options_, runtime.model), options_.restart);

    for (; !window.empty(); window = read_window()) {
      answer(window);
      for (const Entry& entry : window) write(entry);
      window.clear();
    }
    output_.commit();
    journal_.clear();
    report();
  }

 private:
  using Clock = std::chrono::steady_clock;

  std::vector<Entry> read_window() {
    std::vector<Entry> window;
    for (size_t bytes = 0; window.size() < kWindowLines && bytes < kWindowBytes;) {
      const std::optional<Line> line = input_.next();
      if (!line) break;
      window.push_back(parser_.parse(*line));
      bytes += line->text.size();
    }
    lines_read_ += window.size();
    return window;
  }

  /// The requests that the journal lacks, in the order that lets the prefix cache serve most.
  std::vector<Entry*> unanswered(std::vector<Entry>& window) {
    std::vector<Entry*> entries;
    uint64_t resumed = 0;
    for (Entry& entry : window) {
      if (entry.fault) continue;
      if (journal_.contains(entry.digest)) {
        ++resumed;
      } else {
        entries.push_back(&entry);
      }
    }
    if (resumed > 0) {
      if (progress_) progress_->clear();
      log_info("resuming: {} of {} lines were answered before", resumed, window.size());
    }
    std::ranges::sort(entries, {},
                      [](const Entry* each) { return std::tie(each->prompt, each->line); });
    return entries;
  }

  void answer(std::vector<Entry>& window) {
    const std::vector<Entry*> entries = unanswered(window);
    if (entries.empty()) return;
    if (!api_) {
      api_.emplace(server_);
      progress_.emplace();
      started_ = Clock::now();
    }
    std::vector<std::unique_ptr<LocalCall>> calls;
    std::vector<size_t> sizes;
    for (Entry* entry : entries) {
      sizes.push_back(entry->body.size());
      bytes_posted_ += sizes.back();
      calls.push_back(api_->post({entry->url, std::move(entry->body), entry->digest.hex(),
                                  [this, index = calls.size()] { ended_.add(index); }}));
    }
    for (size_t left = calls.size(); left > 0;) {
      show_progress(left);
      for (const size_t index : ended_.take()) {
        const ReplyPart reply = std::exchange(calls[index], nullptr)->next().value();
        journal_.add(entries[index]->digest, reply);
        count_tokens(reply);
        bytes_answered_ += sizes[index];
        --left;
      }
    }
  }

  void count_tokens(const ReplyPart& reply) {
    if (reply.status != 200) return;
    const Json usage = parse_json(reply.json, "A reply").at("usage");
    prompt_tokens_ += usage.at("prompt_tokens").get<uint64_t>();
    cached_tokens_ += usage.at("prompt_tokens_details").at("cached_tokens").get<uint64_t>();
    output_tokens_ += usage.at("completion_tokens").get<uint64_t>();
  }

  double seconds() const { return std::chrono::duration<double>(Clock::now() - started_).count(); }

  void show_progress(size_t lines_left) {
    const std::optional<uint64_t> unread = input_.bytes_left();
    std::optional<double> share;
    if (unread) {
      share = static_cast<double>(bytes_answered_) / static_cast<double>(bytes_posted_ + *unread);
    }
    progress_->update(
        share,
        fmt::format("{} of {}{} lines, {:.0f} tokens/s", lines_read_ - lines_left, lines_read_,
                    unread == 0U ? "" : "+", static_cast<double>(output_tokens_) / seconds()));
  }

  void write(const Entry& entry) {
    std::optional<ReplyPart> reply;
    std::optional<Fault> fault = entry.fault;
    if (!fault) reply = journal_.reply(entry.digest);
    if (reply && reply->status != 200) fault = fault_of(*reply);
    output_.write(output_line(entry, reply, fault));
    if (!fault || ++failed_ > kMostLoggedFaults) return;
    if (progress_) progress_->clear();
    log_warning("line {}: {}", entry.line, fault->message);
  }

  void report() {
    progress_.reset();
    if (api_) {
      log_info("read {} tokens ({} from the prefix cache) and generated {} in {:.1f} s",
               prompt_tokens_, cached_tokens_, output_tokens_, seconds());
    }
    if (failed_ > 0 && failed_ == lines_read_) {
      fail("no line succeeded; {} has the errors", options_.output.string());
    }
    log_info("wrote {}: {} succeeded, {} failed", options_.output.string(), lines_read_ - failed_,
             failed_);
  }

  const JobOptions& options_;
  const std::filesystem::path output_path_;
  LineReader input_;
  EntryParser parser_;
  AtomicFile output_;
  Journal journal_;
  ServerOptions server_;
  EndedRequests ended_;
  std::optional<LocalApi> api_;  ///< Made when it is first needed. Its thread uses `ended_`.
  std::optional<ProgressMeter> progress_;

  uint64_t lines_read_ = 0;
  uint64_t failed_ = 0;
  // Of this run alone.
  Clock::time_point started_;
  uint64_t bytes_posted_ = 0;
  uint64_t bytes_answered_ = 0;
  uint64_t prompt_tokens_ = 0;
  uint64_t cached_tokens_ = 0;
  uint64_t output_tokens_ = 0;
};

}  // namespace

void run_job(const JobOptions& options) {
  BatchJob(options).run();
}

}  // namespace tokenmill::batch
