#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "service/call.h"
#include "service/options.h"
#include "service/url_fetcher.h"

namespace tokenmill {

/// Brings in the images that a chat names by URL, while no worker waits. Thread-safe.
class MediaFetcher {
 public:
  /// What waits and what arrives is charged to `memory`. Both must outlive this.
  MediaFetcher(const MediaOptions& options, FairBudget& memory)
      : options_(options), memory_(memory), urls_(options.allowed_domains) {}

  /// Whether the request has images without bytes. Throws a 400 if its images are too many or too
  /// large, or one has a URL that may not be fetched.
  bool must_fetch(const CompletionRequest& request) const;

  /// Acts as the stream that `go_on` makes, on the call's queue, once all images are there.
  template <typename Item>
  StreamPtr<Item> fetch_then(CompletionRequest request, Call& call,
                             std::function<StreamPtr<Item>(CompletionRequest, Call&)> go_on) {
    auto fetch = std::make_unique<Fetch>(*this, std::move(request), call);
    return std::make_unique<AfterFetch<Item>>(std::move(fetch), call, std::move(go_on));
  }

 private:
  struct Job;

  /// A request's downloads, one after another. Destroying it stops them.
  class Fetch {
   public:
    Fetch(MediaFetcher& fetcher, CompletionRequest request, const Call& call);
    Fetch(const Fetch&) = delete;
    Fetch& operator=(const Fetch&) = delete;
    ~Fetch();

    /// Null until it is whole. It holds its memory's charge. Throws what went wrong.
    std::shared_ptr<CompletionRequest> request() const;

   private:
    std::shared_ptr<Job> job_;
  };

  template <typename Item>
  class AfterFetch final : public Stream<Item> {
   public:
    using GoOn = std::function<StreamPtr<Item>(CompletionRequest, Call&)>;

    AfterFetch(std::unique_ptr<Fetch> fetch, Call& call, GoOn go_on)
        : fetch_(std::move(fetch)), call_(call.shared_from_this()), go_on_(std::move(go_on)) {}

    bool accepted() override {
      if (!rest_) {
        auto request = fetch_->request();
        if (!request) return false;
        fetch_.reset();
        if (call_->patient_queue) call_->queue = std::exchange(call_->patient_queue, nullptr);
        auto make = [request, call = call_, go_on = std::move(go_on_)] {
          return go_on(std::move(*request), *call);
        };
        rest_.emplace(call_->queue, std::move(make), call_->wake);
      }
      return rest_->accepted();
    }

    bool poll(std::vector<Item>& out) override { return accepted() && rest_->poll(out); }

   private:
    std::unique_ptr<Fetch> fetch_;
    std::shared_ptr<Call> call_;
    GoOn go_on_;
    std::optional<DeferredStream<Item>> rest_;
  };

  const MediaOptions& options_;
  FairBudget& memory_;
  UrlFetcher urls_;
};

}  // namespace tokenmill
