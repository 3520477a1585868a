#include "api/ollama/downloads.h"

#include <functional>
#include <mutex>
#include <optional>
#include <utility>
#include <vector>

#include "api/ollama/models.h"
#include "base/json.h"
#include "base/log.h"
#include "hub/listed_name.h"
#include "hub/model_name.h"
#include "hub/ollama_store.h"
#include "model/local_models.h"
#include "model/resolve.h"
#include "service/service.h"

namespace tokenmill::ollama {
namespace {

std::string status_line(std::string_view status) {
  return json_object([&](JsonWriter& json) { json.field("status", status); });
}

/// The lines that a download has for its client. Thread-safe.
class PullProgress {
 public:
  explicit PullProgress(Call& call) : call_(call.shared_from_this()) {}

  /// Ends the download if the client has left. A later one resumes it.
  void note(const DownloadState& state) {
    constexpr double kSecondsBetweenLines = 0.1;
    struct Abandoned : std::exception {
      const char* what() const noexcept override { return "its client left"; }
    };
    if (call_->cancelled) throw Abandoned();
    const Instant now = steady_now();
    if (now < next_line_ && state.done != state.total) return;
    next_line_ = seconds_after(now, kSecondsBetweenLines);
    const std::lock_guard lock(mutex_);
    lines_.push_back(json_object([&](JsonWriter& json) {
      json.field("status", "pulling " + state.file).field("digest", state.etag);
      json.field("total", state.total).field("completed", state.done);
    }));
    call_->wake();
  }

  std::vector<std::string> take_lines() {
    const std::lock_guard lock(mutex_);
    return std::exchange(lines_, {});
  }

 private:
  const std::shared_ptr<Call> call_;
  Instant next_line_;  ///< The download's alone.
  std::mutex mutex_;
  std::vector<std::string> lines_ = {status_line("pulling manifest")};
};

class PullStream final : public Stream<std::string> {
 public:
  /// Without a `model` there is nothing to download.
  PullStream(std::optional<std::string> model, bool streamed, Call& call)
      : streamed_(streamed),
        progress_(std::make_shared<PullProgress>(call)),
        outcome_(call.queue, std::bind_front(download, std::move(model), progress_), call.wake) {}

  bool poll(std::vector<std::string>& out) override {
    const bool done = outcome_.get() != nullptr;
    for (std::string& line : progress_->take_lines()) {
      if (streamed_) out.push_back(std::move(line));
    }
    if (done) out.push_back(status_line("success"));
    return done;
  }

 private:
  static bool download(const std::optional<std::string>& model,
                       const std::shared_ptr<PullProgress>& progress) {
    if (!model) return true;
    resolve_model(*model, "main", ModelParts::everything, true,
                  std::bind_front(&PullProgress::note, progress));
    return true;
  }

  const bool streamed_;
  const std::shared_ptr<PullProgress> progress_;
  Deferred<bool> outcome_;
};

}  // namespace

ApiReply answer_pull(Service& service, const ApiRequest& request, Call& call) {
  if (!service.loaded()) throw ApiError(503, "The models could not be loaded.");
  const Json body = request.json();
  Fields fields(body, "The request");
  const std::string given = read_model_name(fields);
  const bool streamed = fields.flag("stream").value_or(true);
  // Apps pull their model at every start. One that is served, or is Ollama's, is there already.
  if (find_ollama_model(given) ||
      (!service.pool && find_listed(given, service.list()) != nullptr)) {
    return {std::make_unique<PullStream>(std::nullopt, streamed, call), streamed};
  }
  std::string model = without_latest_tag(given);
  if (!parse_hub_name(model)) {
    throw ApiError(404, fmt::format("model '{:.256}' not found: it is neither a known short name "
                                    "nor a Hugging Face id such as hf.co/owner/name",
                                    given));
  }
  return {std::make_unique<PullStream>(std::move(model), streamed, call), streamed};
}

ApiReply answer_delete(Service& service, const ApiRequest& request, Call& /*call*/) {
  const Json body = request.json();
  Fields fields(body, "The request");
  const std::string given = read_model_name(fields);
  const std::vector<LocalModel> models = local_models();
  const LocalModel* model = find_listed(given, models);
  if (model == nullptr) throw not_found(given);
  const Removal removal = plan_model_removal(model->name);
  for (const ModelRegistry::Versions& versions : service.models.all()) {
    if (versions.current && versions.current->card().path == model->path) {
      throw ApiError(409, fmt::format("model '{}' is being served", model->name));
    }
  }
  if (service.pool) service.pool->expire(model->name);
  for (const std::filesystem::path& path : removal.paths) remove_all(path);
  log_info("removed {}", removal.what);
  return ApiReply::of("");
}

}  // namespace tokenmill::ollama
