#pragma once

#include <atomic>
#include <memory>

#include "service/admission.h"
#include "service/call.h"
#include "service/fair_queue.h"
#include "service/media_fetch.h"
#include "service/metrics.h"
#include "service/model_registry.h"
#include "service/request.h"
#include "service/response_store.h"

namespace tokenmill {

/// Typed requests in, typed events out. Every dialect, library and command that generates calls
/// it. Thread-safe.
class Service {
 public:
  /// Loads nothing yet.
  explicit Service(ServiceOptions service_options);

  /// Loads the models. Until then, tasks on a call's queues wait.
  void load();
  bool loaded() const { return loaded_; }

  /// The tenant of calls that need no key.
  int guest() const { return std::max(options.keys, 1); }

  /// Gives a call with this much input its share of the workers, on which to call the others.
  void assign_queues(Call& call, size_t input_bytes);

  /// Notes in the call's record which model it asks for, or throws a 404.
  void address(Call& call, const ModelRegistry::Name& model);

  /// Throws a 404 if there is no such model.
  bool takes_images(const ModelRegistry::Name& model);

  /// As MediaFetcher's, but nothing is fetched for a model that would refuse it.
  bool must_fetch(const CompletionRequest& request) {
    return request.chat && takes_images(request.model) && media.must_fetch(request);
  }

  /// Renders, tokenizes and starts a request, or throws. `call` is owned by a shared_ptr.
  StreamPtr<Event> submit(CompletionRequest request, Call& call);

  /// The tokens that the request's chat or first prompt, which is text, would be read as.
  std::vector<TokenId> tokenize(ModelVersion& model, const CompletionRequest& request,
                                const Call& call) const;

  /// How many those are, for the model that the request names.
  size_t count_tokens(const CompletionRequest& request, const Call& call) {
    return tokenize(*models.find(request.model), request, call).size();
  }

  const ServiceOptions options;
  Metrics metrics;
  Admission admission;
  FairBudget open_requests;
  ModelRegistry models;
  ResponseStore responses;
  MediaFetcher media;

 private:
  /// Submits it again, on the call's queue for slow work.
  StreamPtr<Event> submit_patiently(CompletionRequest request, Call& call);
  ChatInput with_defaults(const ChatInput& chat) const;

  std::atomic<bool> loaded_ = false;
  FairQueue workers_;  ///< Last, as its tasks use the rest.
};

}  // namespace tokenmill
