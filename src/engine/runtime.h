#pragma once

#include <filesystem>
#include <memory>

#include "engine/engine.h"
#include "engine/model_runtime.h"
#include "engine/options.h"
#include "model/vision/vision_encoder.h"
#include "text/chat_template.h"
#include "text/tokenizer.h"

namespace tokenmill {

/// The local folder or file of the options' model, which is downloaded where needed.
std::filesystem::path resolve_for(const RuntimeOptions& options);

/// A model that generates text, ready for use: resolved, loaded and running, with its text tools.
class Runtime final : public ModelRuntime {
 public:
  explicit Runtime(const RuntimeOptions& options);
  /// `path` is from resolve_for().
  Runtime(const RuntimeOptions& options, const std::filesystem::path& path);

  Task task() const override { return Task::generate; }
  int max_model_len() const override { return engine_->max_model_len(); }
  EngineStats stats() const override { return engine_->stats(); }

  Engine& engine() { return *engine_; }
  const Model& model() const { return *model_; }
  /// The memory behind one KV block, a draft model's included.
  size_t kv_block_bytes() const;
  int threads() const { return pool_.size(); }

  /// Fails if the model has none, which only one with random weights may.
  const Tokenizer& tokenizer() const override;

  /// Null if the model has none.
  const ChatTemplate* chat_template() const { return chat_template_.get(); }

  /// The encoder of its images, or why it takes none.
  const Vision& vision() const { return vision_; }

  /// What the model's own generation settings give to a request that does not say.
  const SamplingParams& sampling_defaults() const { return sampling_defaults_; }

  /// Reads a LoRA adapter for this model's requests: a PEFT folder or a GGUF file. Fails, with the
  /// cause, if it cannot be applied or needs more than `most_bytes`. Any thread may call it.
  std::unique_ptr<const Adapter> load_adapter(const std::filesystem::path& path,
                                              size_t most_bytes) const;

 private:
  void load_text(const std::filesystem::path& path, const RuntimeOptions& options);

  ThreadPool pool_;
  std::filesystem::path path_;
  std::shared_ptr<const Tokenizer> tokenizer_;
  std::shared_ptr<const ChatTemplate> chat_template_;
  SamplingParams sampling_defaults_;
  std::unique_ptr<Model> model_;
  std::unique_ptr<Model> draft_model_;
  Vision vision_;
  std::unique_ptr<Engine> engine_;
};

}  // namespace tokenmill
