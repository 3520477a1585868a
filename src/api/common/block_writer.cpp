#include "api/common/block_writer.h"

#include <utility>

namespace tokenmill {

BlockWriter::BlockWriter(Service& service, CompletionRequest request, Call& call,
                         const Options& options)
    : options_(options),
      call_(call.shared_from_this()),
      memory_(service.admission.memory(), call.tenant) {
  if (!memory_.resize(options.held_bytes)) throw memory_full();
  events_ = service.submit(std::move(request), call);
}

bool BlockWriter::poll(std::vector<std::string>& out) {
  std::vector<Event> events;
  const bool last = events_->poll(events);
  for (Event& event : events) {
    if (auto* started = std::get_if<Started>(&event)) {
      prepared_ = std::move(started->request);
      call_ids_ = ToolCallIds(call_->id, *prepared_, options_.call_id_prefix);
    } else {
      add(std::get<Delta>(event));
    }
  }
  // The output is held as a block, as JSON and in the last event.
  constexpr size_t kCopies = 4;
  if (!last && !memory_.extend(options_.held_bytes + kCopies * output_bytes_)) throw memory_full();
  flush(out);
  return last;
}

void BlockWriter::flush(std::vector<std::string>& out) {
  for (std::string& event : std::exchange(unsent_, {})) out.push_back(std::move(event));
}

void BlockWriter::add(const Delta& delta) {
  usage_ = delta.usage;
  if (delta.first) begin();
  // The rest of an open call comes before any text that the same token brings.
  std::span<const CallDelta> calls = delta.parts.calls;
  if (block_ && block_->kind == Block::Kind::call && !calls.empty() && calls.front().name.empty()) {
    append(calls.front().arguments);
    calls = calls.subspan(1);
  }
  add_text(Block::Kind::reasoning, delta.parts.reasoning);
  add_text(Block::Kind::text, delta.parts.content);
  for (const CallDelta& next : calls) {
    start_block({Block::Kind::call, "", next.name, call_ids_.of(0, next.index)});
    append(next.arguments);
  }
  if (!delta.finish) return;

  if (!block_) start_block({Block::Kind::text});
  const bool whole =
      block_->kind == Block::Kind::call ? delta.made_calls : delta.finish == FinishReason::stop;
  close(*block_, whole);
  block_.reset();
  std::string reply = finish(delta);
  if (!options_.streamed) unsent_.push_back(std::move(reply));
}

void BlockWriter::add_text(Block::Kind kind, std::string_view piece) {
  if (piece.empty()) return;
  if (!block_ || block_->kind != kind) start_block({kind});
  append(piece);
}

void BlockWriter::start_block(Block block) {
  if (block_) close(*block_, true);
  output_bytes_ += sizeof(Block);
  open(block_.emplace(std::move(block)));
}

void BlockWriter::append(std::string_view piece) {
  if (piece.empty()) return;
  output_bytes_ += piece.size();
  block_->text += piece;
  extend(*block_, piece);
}

}  // namespace tokenmill
