#include "server/answer.h"

#include <atomic>

namespace tokenmill {
namespace {

class ReadyAnswer final : public Answer {
 public:
  explicit ReadyAnswer(HttpReply reply) : reply_(std::move(reply)) {}

  std::optional<HttpReply> poll_reply() override { return std::move(reply_); }

 private:
  HttpReply reply_;
};

struct AnswerJob {
  std::function<std::unique_ptr<Answer>()> make;
  std::unique_ptr<Answer> answer;
  std::optional<ApiError> error;
  std::atomic<bool> done = false;  ///< Hands the members above from the worker to the connection.

  void run() {
    try {
      answer = make();
    } catch (const std::exception&) {
      error = current_api_error();
    }
    done = true;
  }
};

class DeferredAnswer final : public Answer {
 public:
  explicit DeferredAnswer(std::shared_ptr<AnswerJob> job) : job_(std::move(job)) {}

  std::optional<HttpReply> poll_reply() override {
    return made() ? job_->answer->poll_reply() : std::nullopt;
  }

  bool poll_events(std::string& out) override { return made() && job_->answer->poll_events(out); }

 private:
  bool made() const {
    if (!job_->done) return false;
    if (job_->error) throw ApiError(*job_->error);
    return true;
  }

  std::shared_ptr<AnswerJob> job_;
};

}  // namespace

std::unique_ptr<Answer> ready_answer(HttpReply reply) {
  return std::make_unique<ReadyAnswer>(std::move(reply));
}

std::unique_ptr<Answer> deferred_answer(const Executor& queue,
                                        std::function<std::unique_ptr<Answer>()> make, Wake wake) {
  auto job = std::make_shared<AnswerJob>();
  job->make = std::move(make);
  queue([weak = std::weak_ptr(job), wake = std::move(wake)] {
    if (const std::shared_ptr<AnswerJob> wanted = weak.lock()) wanted->run();
    wake();
  });
  return std::make_unique<DeferredAnswer>(std::move(job));
}

}  // namespace tokenmill
