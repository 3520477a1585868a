#include "engine/disk/disk_cache.h"

#include <fmt/format.h>

#include <cerrno>

#include "base/build_id.h"
#include "base/error.h"
#include "engine/disk/prefix_folder.h"

namespace tokenmill {
namespace {

std::shared_ptr<DiskContext> disk_context(const DiskCacheOptions& options, const Model& model,
                                          int blocks) {
  const std::string identity = model.identity();
  if (identity.empty()) fail<UsageError>("--prefix-cache-dir cannot keep this model's KV cache");
  auto context = std::make_shared<DiskContext>();
  context->options = options;
  context->options.folder = absolute(options.folder);
  context->layout = model.cache_layout();
  context->blocks = blocks;
  context->memory = model.block_memory();
  context->identity =
      fmt::format("format {}, build {}, {}, blocks of {} bytes, windows {}, states of {}",
                  PrefixFolder::kVersion, build_id(), identity, context->block_bytes(),
                  fmt::join(context->layout.windows, " "), context->layout.state_blocks);
  const size_t entry = context->block_bytes() * std::max(1, context->layout.state_blocks);
  if (options.bytes < 2 * entry) {
    fail<UsageError>("--prefix-cache-disk-bytes is {}, but this model needs at least {}",
                     options.bytes, 2 * entry);
  }
  DiskCache::prepare_folder(options);
  return context;
}

}  // namespace

void DiskCache::prepare_folder(const DiskCacheOptions& options) {
  const std::error_code error = PrefixFolder::create(options.folder);
  if (error.value() == ENOSPC || error.value() == EDQUOT || error.value() == EROFS) return;
  if (error) {
    fail<UsageError>("--prefix-cache-dir: cannot use {}: {}", options.folder.string(),
                     error.message());
  }
  const PrefixFolder checked(options.folder);
}

DiskCache::DiskCache(const DiskCacheOptions& options, Model& model, int blocks,
                     std::function<void()> on_news)
    : model_(model),
      context_(disk_context(options, model, blocks)),
      reader_(context_, std::move(on_news)),
      writer_(context_) {}

void DiskCache::read(Sequence& sequence) {
  if (finish_steps()) return reader_.start(sequence);
  sequence.restore->stage = Restore::Stage::read;
}

void DiskCache::between_steps() {
  reader_.collect();
  if (!writer_.has_offers()) return;
  if (finish_steps()) return writer_.hand_over();
  writer_.drop_offers();
}

/// A later stage of a pipeline may still be on a step that has been committed. False if the ranks
/// have failed, which the next step tells its requests.
bool DiskCache::finish_steps() {
  try {
    model_.synchronize();
    return true;
  } catch (const std::exception&) {
    return false;
  }
}

}  // namespace tokenmill
