#pragma once

#include <atomic>
#include <memory>

#include "service/adapters.h"
#include "service/admission.h"
#include "service/call.h"
#include "service/fair_queue.h"
#include "service/media_fetch.h"
#include "service/metrics.h"
#include "service/model_pool.h"
#include "service/model_registry.h"
#include "service/request.h"
#include "service/response_store.h"

namespace tokenmill {

/// A request's model is yet to load. Once the call's lease is settled, the request is to be made
/// again from its start, with the same call.
struct ModelPending : std::exception {};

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

  /// Brings every model's metrics up to date.
  void report() { pool ? pool->report() : models.report(); }

  /// Every name that a request may give.
  std::vector<ListedModel> list();
  /// Loads nothing. Throws a 404.
  ListedModel describe(const std::string& model);

  /// Keeps an adapter of that name, or a model that loads on demand, until the call ends. Throws
  /// ModelPending, a 404, or why it cannot load. It comes before anything else that names a model.
  void hold(Call& call, const ModelRegistry::Name& model);

  /// Holds the model, and notes in the call's record which it is.
  void address(Call& call, const ModelRegistry::Name& model);

  // These throw a 404 if there is no such model. For a cascade they take its large one.
  std::shared_ptr<ModelVersion> find(const Call& call, const ModelRegistry::Name& model);
  bool takes_images(const Call& call, const ModelRegistry::Name& model) {
    return find(call, model)->takes_images();
  }

  /// As MediaFetcher's, but nothing is fetched for a model that would refuse it.
  bool must_fetch(const CompletionRequest& request, const Call& call) {
    return request.chat && takes_images(call, request.model) && media.must_fetch(request);
  }

  /// Renders, tokenizes and starts a request, or throws. `call` is owned by a shared_ptr.
  StreamPtr<Event> submit(CompletionRequest request, Call& call);

  /// The tokens that the request's chat or first prompt, which is text, would be read as.
  std::vector<TokenId> tokenize(ModelVersion& model, const CompletionRequest& request,
                                const Call& call) const;

  /// How many those are, for the model that the request names.
  size_t count_tokens(const CompletionRequest& request, const Call& call) {
    return tokenize(*find(call, request.model), request, call).size();
  }

  const ServiceOptions options;
  Metrics metrics;
  Admission admission;
  FairBudget open_requests;
  ModelRegistry models;
  const std::unique_ptr<ModelPool> pool;  ///< Null unless `models` is empty.
  Adapters adapters;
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
