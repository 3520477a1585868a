#pragma once

#include <memory>

#include "engine/generation.h"
#include "engine/text_stream.h"
#include "service/cascade_rule.h"
#include "service/request.h"

namespace tokenmill {

/// A generation whose output is kept back while its opening is judged. take() then gives all of it,
/// with no more alternatives than the client asked for. One thread at a time may use it.
class HeldGeneration final : public Generation {
 public:
  HeldGeneration(std::unique_ptr<Generation> running, const Tokenizer& tokenizer,
                 const CompletionParams& params, int opening_tokens);

  /// Reads what has arrived, and stops the work at a stop string. Not to be called after take().
  void watch();

  const OpeningConfidence& confidence() const { return confidence_; }
  const GenerationUpdate& held() const { return held_; }

  GenerationUpdate take() override { return release(false); }
  GenerationUpdate wait() override { return release(true); }
  void cancel() override;

 private:
  GenerationUpdate release(bool block);
  void hold(GenerationUpdate update);

  std::unique_ptr<Generation> running_;  ///< Null once the output has ended.
  TextStream text_;
  OpeningConfidence confidence_;
  bool wants_alternatives_;
  GenerationUpdate held_;
};

}  // namespace tokenmill
