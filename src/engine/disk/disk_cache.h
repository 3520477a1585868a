#pragma once

#include <functional>
#include <memory>

#include "engine/disk/disk_counts.h"
#include "engine/disk/disk_reader.h"
#include "engine/disk/disk_writer.h"
#include "model/model.h"
#include "scheduler/prefix_store.h"

namespace tokenmill {

/// The prefix cache on disk, as the engine's thread sees it. No call waits for the disk.
class DiskCache final : public PrefixStore {
 public:
  /// Makes the folder, or fails if the settings can never work. A full or read-only disk passes.
  static void prepare_folder(const DiskCacheOptions& options);

  /// `model` has reserved `blocks`, and must outlive it. See DiskReader for `on_news`.
  DiskCache(const DiskCacheOptions& options, Model& model, int blocks,
            std::function<void()> on_news);

  bool is_available() const override { return reader_.is_available(); }
  void search(Sequence& sequence) override { reader_.start(sequence); }
  void read(Sequence& sequence) override;
  void cancel(Sequence& sequence) override { reader_.cancel(sequence); }
  void offer(const Sequence& sequence, std::vector<StoredBlock> blocks) override {
    writer_.offer(sequence, std::move(blocks));
  }
  void forget(BlockId block) override { writer_.forget(block); }

  /// Answers the sequences that it can, and starts writing what was offered.
  void between_steps();

  DiskCounts counts() const {
    return {context_->read_bytes, context_->written_bytes, context_->errors};
  }

 private:
  bool finish_steps();

  Model& model_;
  std::shared_ptr<DiskContext> context_;
  DiskReader reader_;
  DiskWriter writer_;
};

}  // namespace tokenmill
