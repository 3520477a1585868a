#pragma once

#include <memory>
#include <vector>

#include "service/admission.h"
#include "service/call.h"
#include "service/model_registry.h"
#include "service/prompts.h"

namespace tokenmill {

/// One for each choice of each prompt, in the reply's order.
using Generations = std::vector<std::unique_ptr<Generation>>;

/// A request as one model reads it: checked and tokenized, before the engine sees it.
struct PreparedCompletion {
  /// Throws what the model refuses.
  PreparedCompletion(std::shared_ptr<ModelVersion> version, const CompletionRequest& request,
                     const Call& call, const GenerationOptions& generation);

  /// Adds what the grammar leaves out to `call.omissions.unenforced`.
  void note_unenforced(Call& call) const;

  Admission::Demand demand(const Call& call) const;
  std::unique_ptr<Admission::Ticket> admit(Admission& admission, const Call& call) const;
  /// Decodes the images, if there are any, and charges them to `admission`. That may throw.
  Generations submit(Admission& admission, const Call& call) const;

  const EncodedPrompt& prompt_of(int choice) const { return prompts[choice / params.n]; }
  int choices() const { return static_cast<int>(prompts.size()) * params.n; }

  std::shared_ptr<ModelVersion> model;
  std::string model_name;  ///< That the reply gives: an adapter's, if there is one.
  const GenerationOptions* options;
  CompletionParams params;
  std::vector<EncodedPrompt> prompts;
  int64_t prompt_tokens = 0;
};

}  // namespace tokenmill
