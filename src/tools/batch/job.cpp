#include "tools/batch/job.h"

#include <algorithm>
#include <condition_variable>
#include <mutex>
#include <set>
#include <tuple>
#include <utility>

#include "api/dialect.h"
#include "base/error.h"
#include "base/json_member.h"
#include "base/log.h"
#include "base/output_file.h"
#include "base/progress_meter.h"
#include "model/resolve.h"
#include "service/dispatcher.h"
#include "tools/batch/entry.h"
#include "tools/batch/identity.h"
#include "tools/batch/journal.h"
#include "tools/batch/model_names.h"
#include "tools/batch/old_output.h"

namespace tokenmill::batch {
namespace {

// Lines are read, ordered and answered a window at a time, which bounds the memory.
constexpr size_t kWindowLines = 50'000;
constexpr size_t kWindowBytes = size_t{64} << 20;
constexpr uint64_t kMostLoggedFaults = 5;

/// Passes the requests that have ended from the dispatcher's thread to the job's.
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

Reply read_reply(Pending<std::string>& call) {
  try {
    return {200, call.next().value()};
  } catch (const ApiError& error) {
    return {error.status, kOpenAiDialect.write_error(error)};
  }
}

class BatchJob {
 public:
  explicit BatchJob(const JobOptions& options)
      : options_(options),
        input_(options.input),
        parser_(options.seed, !options.settings.model.names.empty(),
                options.settings.adapters.sources),
        model_names_(options.settings.model.runtime.model),
        output_(options.output),
        journal_(output_.path().string() + ".journal"),
        service_(options.settings.service_options()) {}

  void run() {
    if (std::error_code ignored; equivalent(options_.input, options_.output, ignored)) {
      fail<UsageError>("the output would replace the input");
    }
    // Before the model, so that a wrong file starts no download.
    std::vector<Entry> window = read_window();
    check_old_output();
    RuntimeOptions& runtime = service_.models.front().runtime;
    runtime.model =
        resolve_model(runtime.model, runtime.revision,
                      runtime.loading.random_weights ? ModelParts::text : ModelParts::everything);
    journal_.begin(job_identity(options_, runtime.model), options_.restart);
    check_journal_fits(window);

    for (; !window.empty(); window = read_window()) {
      check_model_names(window);
      answer(window);
      for (const Entry& entry : window) write(entry);
      window.clear();
    }
    progress_.reset();
    check_old_output();
    output_.commit();
    journal_.finish();
    report();
  }

 private:
  bool input_ended() const { return input_.bytes_left() == 0U; }

  /// By what is known so far: an unread line may have any custom_id, and a request may yet succeed.
  void check_old_output() const {
    require_nothing_lost(output_.path(), [this](const std::string& custom_id, std::string_view id) {
      if (!parser_.has(custom_id))
        return input_ended() ? Replacement::nothing : Replacement::answer;
      if (!parser_.has_request_of(id)) return Replacement::other_request;
      return failed_ids_.contains(Digest::of(custom_id)) ? Replacement::nothing
                                                         : Replacement::answer;
    });
  }

  void check_journal_fits(const std::vector<Entry>& first_window) const {
    const auto is_answered = [this](const Entry& each) { return journal_.contains(each.digest); };
    if (journal_.unclaimed() == 0 || !input_ended()) return;
    if (std::ranges::any_of(first_window, is_answered)) return;
    fail<UsageError>(
        "{}.journal holds {} answers, and the input has none of their requests; check the input, "
        "or discard them with --restart",
        output_.path().string(), journal_.unclaimed());
  }

  void check_model_names(const std::vector<Entry>& window) {
    for (const Entry& entry : window) {
      if (journal_.contains(entry.digest)) model_names_.accept(entry);
    }
    for (const Entry& entry : window) model_names_.check(entry);
  }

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
        journal_.claim(entry.digest);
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
    if (!dispatcher_) {
      dispatcher_.emplace(service_);
      progress_.emplace();
      started_ = steady_now();
    }
    std::vector<std::shared_ptr<Pending<std::string>>> calls;
    std::vector<size_t> sizes;
    for (Entry* entry : entries) {
      sizes.push_back(entry->body.size());
      bytes_posted_ += sizes.back();
      auto post = [request = ApiRequest{.path = entry->url, .body = std::move(entry->body)}](
                      Service& service, Call& call) {
        return post_to_dialect(service, request, call);
      };
      const auto on_end = [this, index = calls.size()] { ended_.add(index); };
      calls.push_back(dispatcher_->start<std::string>(std::move(post),
                                                      {sizes.back(), entry->digest.hex(), on_end}));
    }
    for (size_t left = calls.size(); left > 0;) {
      show_progress(left);
      for (const size_t index : ended_.take()) {
        const Reply reply = read_reply(*std::exchange(calls[index], nullptr));
        journal_.add(entries[index]->digest, reply);
        count_tokens(reply);
        bytes_answered_ += sizes[index];
        --left;
      }
    }
  }

  void count_tokens(const Reply& reply) {
    if (reply.status != 200) return;
    const Json body = parse_json(reply.json, "A reply");
    const Json& usage = json_member(body, "usage");
    if (!usage.is_object()) return;  // Subtitles have none.
    // Each dialect has some of these. Anthropic's leaves cached tokens out of its input.
    const auto sum = [&](std::initializer_list<const char*> paths) {
      uint64_t tokens = 0;
      for (const char* path : paths) tokens += usage.value(Json::json_pointer(path), uint64_t{0});
      return tokens;
    };
    prompt_tokens_ += sum({"/prompt_tokens", "/input_tokens", "/cache_read_input_tokens"});
    cached_tokens_ += sum({"/prompt_tokens_details/cached_tokens",
                           "/input_tokens_details/cached_tokens", "/cache_read_input_tokens"});
    output_tokens_ += sum({"/completion_tokens", "/output_tokens"});
  }

  double seconds() const { return seconds_between(started_, steady_now()); }

  void show_progress(size_t lines_left) {
    const std::optional<uint64_t> unread = input_.bytes_left();
    std::optional<double> share;
    if (unread) {
      share = static_cast<double>(bytes_answered_) / static_cast<double>(bytes_posted_ + *unread);
    }
    progress_->update(
        share,
        fmt::format(
            "{} of {}{} lines, {:.0f} tokens/s", lines_read_ - lines_left, lines_read_,
            unread == 0U ? "" : "+",
            static_cast<double>(output_tokens_ > 0 ? output_tokens_ : prompt_tokens_) / seconds()));
  }

  void write(const Entry& entry) {
    std::optional<Reply> reply;
    std::optional<Fault> fault = entry.fault;
    if (!fault) reply = journal_.reply(entry.digest);
    if (reply && reply->status != 200) {
      fault = fault_of(*reply);
      failed_ids_.insert(Digest::of(entry.custom_id));
    }
    output_.write(output_line(entry, reply, fault));
    if (!fault || ++failed_ > kMostLoggedFaults) return;
    if (progress_) progress_->clear();
    log_warning("line {}: {}", entry.line, fault->message);
  }

  void report() {
    if (journal_.unclaimed() > 0) {
      log_warning("{}.journal stays: it holds {} answers to requests that the input lacks",
                  output_.path().string(), journal_.unclaimed());
    }
    if (dispatcher_) {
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
  LineReader input_;
  EntryParser parser_;
  ModelNames model_names_;
  OutputFile output_;
  Journal journal_;
  ServiceOptions service_;
  EndedRequests ended_;
  std::optional<Dispatcher>
      dispatcher_;  ///< Made when it is first needed. Its thread uses `ended_`.
  std::optional<ProgressMeter> progress_;

  uint64_t lines_read_ = 0;
  uint64_t failed_ = 0;
  std::set<Digest> failed_ids_;  ///< Of the requests that got an error.
  // Of this run alone.
  Instant started_;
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
