#include "engine/speculation/load_drafter.h"

#include <algorithm>
#include <cstdlib>
#include <utility>

#include "base/error.h"
#include "base/log.h"
#include "engine/sizing.h"
#include "model/draft/mtp.h"
#include "model/draft/sibling.h"
#include "model/draft/speculators.h"
#include "model/resolve.h"

namespace tokenmill {
namespace {

using DraftMethod = DraftModelOptions::Method;

/// One may have a few added tokens or some padding that the other lacks.
void require_same_vocabulary(const Tokenizer& target, const Tokenizer& draft,
                             const std::string& name) {
  constexpr int kMostExtraTokens = 512;
  if (std::abs(target.size() - draft.size()) > kMostExtraTokens) {
    fail<UsageError>("the draft model {} has a vocabulary of {} tokens, and the model one of {}",
                     name, draft.size(), target.size());
  }
  for (TokenId id = 0; id < std::min(target.size(), draft.size()); ++id) {
    const std::string_view ours = target.token_bytes(id);
    const std::string_view theirs = draft.token_bytes(id);
    // Members of one family rename their reserved tokens, and GGUF files name their padding.
    if (ours == theirs || ours.empty() || theirs.empty()) continue;
    if (target.is_special(id) && draft.is_special(id)) continue;
    fail<UsageError>("the draft model {} has another vocabulary than the model: token {} differs",
                     name, id);
  }
}

bool can_run_heads(const ModelOptions& loading) {
  return loading.backend.device != Device::cuda && loading.parallel.ranks() == 1;
}

class DrafterLoader {
 public:
  DrafterLoader(const RuntimeOptions& options, const DraftTarget& target, ThreadPool& pool)
      : options_(options), draft_(options.draft), target_(target), pool_(pool) {
    loading_.backend = options.loading.backend;
    loading_.backend.profile = nullptr;
    loading_.quantization = draft_.quantization;
    loading_.random_weights = options.loading.random_weights;
  }

  std::unique_ptr<Model> load_named() {
    const bool is_mtp = draft_.method == DraftMethod::mtp;
    // The configuration comes first, so that a useless drafter's weights are not downloaded.
    const std::filesystem::path path = resolve(is_mtp ? ModelParts::weights : ModelParts::config);
    if (is_mtp)
      return announced(tapping(load_mtp_head(path, decoder(), loading_, pool_)), draft_.model);
    const std::string type = speculator_type(path);
    const char* wanted = draft_.method == DraftMethod::eagle3   ? "eagle3"
                         : draft_.method == DraftMethod::dflash ? "dflash"
                                                                : nullptr;
    if (wanted != nullptr && type != wanted) {
      fail<UsageError>(
          "{} is no {} head in the speculators format: its config.json must have "
          "\"speculators_model_type\": \"{}\"",
          draft_.model, wanted, wanted);
    }
    return announced(type.empty() ? load_named_model(path) : load_named_head(path), draft_.model);
  }

  std::unique_ptr<Model> load_found() {
    // Whatever memory there is should hold experts.
    if (loading_.random_weights || target_.model.paged_weight_bytes() > 0) return nullptr;
    std::unique_ptr<Model> found;
    if (const std::filesystem::path path = own_mtp_weights(); !path.empty()) {
      found = attempt("its MTP layer",
                      [&] { return tapping(load_mtp_head(path, decoder(), loading_, pool_)); });
    }
    if (draft_.method == DraftMethod::mtp && !found) {
      log_warning("--speculative-config: there is no MTP layer to use; the default drafters run");
    }
    if (found || loading_.backend.device == Device::cuda) return found;
    for (const auto& path : siblings()) {
      found = attempt(path.string(), [&] {
        require_generator(path.string(), path);
        check_vocabulary(path, path.string());
        return load_draft_model(path);
      });
      if (found) break;
    }
    return found;
  }

 private:
  std::filesystem::path resolve(ModelParts parts) const {
    return resolve_model(draft_.model, draft_.revision, parts);
  }

  Decoder& decoder() const {
    if (!can_run_heads(options_.loading)) {
      fail<UsageError>(
          "a draft head needs --device cpu, and a model that is not cut between ranks");
    }
    return dynamic_cast<Decoder&>(target_.model);
  }

  std::unique_ptr<Model> tapping(std::unique_ptr<DraftHead> head) const {
    decoder().set_tap(head.get());
    return head;
  }

  static std::unique_ptr<Model> announced(std::unique_ptr<Model> model, std::string_view name) {
    log_info("drafting with {}: {} of weights", name, describe_bytes(model->weight_bytes()));
    return model;
  }

  void check_vocabulary(const std::filesystem::path& path, const std::string& name) const {
    if (target_.tokenizer == nullptr || (loading_.random_weights && is_bare_config(path))) return;
    require_same_vocabulary(*target_.tokenizer, *Tokenizer::load(path), name);
  }

  std::unique_ptr<Model> load_draft_model(const std::filesystem::path& path) const {
    ModelOptions loading = loading_;
    const ModelConfig config = read_model_config(path);
    if (config.quantization || is_quantized(config.weight_type)) {
      loading.quantization = Quantization::none;
    }
    return load_model(path, loading, pool_);
  }

  std::unique_ptr<Model> load_named_model(const std::filesystem::path& path) const {
    require_generator(draft_.model, path);
    const std::filesystem::path text = resolve(ModelParts::text);
    check_vocabulary(text, draft_.model);
    return load_draft_model(loading_.random_weights ? text : resolve(ModelParts::everything));
  }

  std::unique_ptr<Model> load_named_head(const std::filesystem::path& path) const {
    Decoder& target = decoder();
    const SpeculatorConfig config(path, target.config());
    return tapping(load_speculator(config, resolve(ModelParts::weights), target,
                                   *open_weights(target_.path, options_.loading), loading_, pool_));
  }

  std::filesystem::path own_mtp_weights() const {
    if (!wants_mtp(options_)) return {};
    try {
      return find_mtp_weights(target_.path, target_.model.config());
    } catch (const std::runtime_error& error) {
      log_warning("not drafting with its MTP layer: {}", error.what());
      return {};
    }
  }

  std::vector<std::filesystem::path> siblings() const {
    try {
      return find_siblings(target_.path, target_.model.config(), target_.chats);
    } catch (const std::runtime_error& error) {
      log_warning("not looking for a small model to draft with: {}", error.what());
      return {};
    }
  }

  Sizing sizing_with(const Model* drafter) const {
    return size_engine(target_.model, target_.engine, target_.model.free_bytes(), drafter,
                       target_.uncut_rows);
  }

  /// The model's own, but for one that follows the free memory, and so differs at every start.
  int least_context() const {
    const Sizing alone = sizing_with(nullptr);
    const bool varies = !alone.notice.empty() && !target_.engine.kv_cache_bytes;
    return varies ? alone.limits.context / 4 * 3 : alone.limits.context;
  }

  /// What nobody asked for must not stop the model, nor refuse a request that it would take alone.
  std::unique_ptr<Model> attempt(const std::string& name,
                                 const std::function<std::unique_ptr<Model>()>& load) const {
    const int context = least_context();
    try {
      std::unique_ptr<Model> drafter = load();
      if (sizing_with(drafter.get()).limits.context < context)
        fail("its memory would shorten the context");
      return announced(std::move(drafter), name);
    } catch (const std::runtime_error& error) {
      if (auto* tapped = dynamic_cast<Decoder*>(&target_.model)) tapped->set_tap(nullptr);
      log_warning("not drafting with {}: {}", name, error.what());
      return nullptr;
    }
  }

  const RuntimeOptions& options_;
  const DraftModelOptions& draft_;
  const DraftTarget& target_;
  ThreadPool& pool_;
  ModelOptions loading_;  ///< A drafter is small, and stays whole on rank 0.
};

}  // namespace

bool wants_mtp(const RuntimeOptions& options) {
  const DraftModelOptions& draft = options.draft;
  return options.engine.speculation.enabled && can_run_heads(options.loading) &&
         draft.model.empty() &&
         (draft.method == DraftMethod::automatic || draft.method == DraftMethod::mtp);
}

std::unique_ptr<Model> load_drafter(const RuntimeOptions& options, const DraftTarget& target,
                                    ThreadPool& pool) {
  if (!options.engine.speculation.enabled || options.draft.method == DraftMethod::none)
    return nullptr;
  DrafterLoader loader(options, target, pool);
  if (!options.draft.model.empty()) return loader.load_named();
  std::unique_ptr<Model> found = loader.load_found();
  if (!found && options.engine.speculation.model_only) {
    fail<UsageError>(
        "--speculative-config: fixed_length needs a draft model or head, and none was found");
  }
  return found;
}

}  // namespace tokenmill
