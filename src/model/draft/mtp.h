#pragma once

#include <filesystem>
#include <memory>

#include "formats/gguf.h"
#include "model/draft/draft_head.h"

// Multi-token prediction: a layer that was trained along with its model, to see a token further.
namespace tokenmill {

/// Whether this header is that of a file with an MTP layer, of an architecture that can run.
bool has_mtp_layer(const GgufFile& file);

/// The model itself if its weights include an MTP layer, or else an mtp-*.gguf for it that lies
/// beside it. Empty if there is neither.
std::filesystem::path find_mtp_weights(const std::filesystem::path& model,
                                       const ModelConfig& config);

/// `path` is a model folder or a GGUF file. Fails if its layer does not fit the target.
std::unique_ptr<DraftHead> load_mtp_head(const std::filesystem::path& path, Decoder& target,
                                         const ModelOptions& options, ThreadPool& pool);

}  // namespace tokenmill
