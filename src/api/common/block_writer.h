#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "api/common/ids.h"
#include "api/json_writer.h"
#include "service/service.h"

namespace tokenmill {

/// Cuts a chat's one choice into blocks of reasoning, text and calls, which follow each other. A
/// dialect writes those as events, and also keeps them for the whole reply, so the two agree.
class BlockWriter : public Stream<std::string> {
 public:
  bool accepted() final { return events_->accepted(); }
  bool poll(std::vector<std::string>& out) final;

 protected:
  struct Block {
    enum class Kind : uint8_t { reasoning, text, call };

    Kind kind;
    std::string text;  ///< So far. A call's arguments.
    std::string tool;
    std::string call_id;
  };

  struct Options {
    bool streamed = false;
    std::string_view call_id_prefix;
    size_t held_bytes = 0;  ///< What the dialect keeps of the request.
  };

  /// Submits the request, or throws.
  BlockWriter(Service& service, CompletionRequest request, Call& call, const Options& options);

  /// With the first token, once usage() is known.
  virtual void begin() = 0;
  virtual void open(const Block& block) = 0;
  virtual void extend(const Block& block, std::string_view piece) = 0;
  /// `whole` is false if a limit cut it.
  virtual void close(const Block& block, bool whole) = 0;
  /// Returns the whole reply, which a stream does not send.
  virtual std::string finish(const Delta& last) = 0;

  /// Adds an event to a stream. `write` writes its members after the type.
  template <typename Write>
  void emit(std::string_view type, const Write& write) {
    if (!options_.streamed) return;
    unsent_.push_back(json_object([&](JsonWriter& json) { write(json.field("type", type)); }));
  }

  /// Moves the events so far to `out`.
  void flush(std::vector<std::string>& out);

  const Call& call() const { return *call_; }
  const PreparedCompletion* prepared() const { return prepared_.get(); }  ///< Set before begin().
  const TokenUsage& usage() const { return usage_; }
  const std::optional<Block>& open_block() const { return block_; }

 private:
  void add(const Delta& delta);
  void add_text(Block::Kind kind, std::string_view piece);
  void start_block(Block block);
  void append(std::string_view piece);

  const Options options_;
  const std::shared_ptr<Call> call_;
  FairBudget::Claim memory_;
  size_t output_bytes_ = 0;
  StreamPtr<Event> events_;
  std::shared_ptr<const PreparedCompletion> prepared_;
  ToolCallIds call_ids_;
  TokenUsage usage_;
  std::optional<Block> block_;
  std::vector<std::string> unsent_;
};

}  // namespace tokenmill
