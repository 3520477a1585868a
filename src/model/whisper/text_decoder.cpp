#include "model/whisper/text_decoder.h"

#include <algorithm>
#include <array>
#include <utility>

namespace tokenmill {
namespace {

/// Neighbouring timestamps are nearly as likely as each other, so rounding to fp16 would change
/// some of an unquantized model's tokens.
KvType whisper_kv_type(KvType asked, Quantization rounding) {
  if (asked != KvType::automatic) return asked;
  return rounding == Quantization::none ? KvType::f32 : KvType::f16;
}

/// A sequence whose table is still to be added.
void add_slot_rows(Batch& batch, int first_position, int rows) {
  batch.sequences.push_back({batch.rows(), rows, static_cast<int32_t>(batch.blocks.size())});
  batch.tokens.resize(batch.rows() + rows);
  for (int row = 0; row < rows; ++row) batch.positions.push_back(first_position + row);
}

}  // namespace

TextDecoder::TextDecoder(ModelConfig config, const FindTensor& find, const ModelOptions& options,
                         ThreadPool& pool)
    : config_(std::move(config)) {
  using Kind = Scope::Kind;
  const Shard shard = whole_shard(config_);
  const Scope root{config_, shard, inventory_};
  const int width = config_.hidden_size;
  const auto table = [&](const char* module, int rows, Kind kind) {
    return root.linear(module, rows, width, false, kind).weight;
  };
  residual_ = root.buffer("residual", width);
  encoded_ = root.buffer("encoded", width);
  embeddings_ = table("embed_tokens", config_.vocab_size, Kind::embeddings);
  positions_ = table("embed_positions", config_.max_positions, Kind::positions);
  for (int layer = 0; layer < config_.layers; ++layer) {
    Scope scope = root.in("layers." + std::to_string(layer));
    scope.layer = layer;
    blocks_.push_back({make_block(scope), scope.norm("encoder_attn_layer_norm", width),
                       CrossAttention(scope.in("encoder_attn"))});
  }
  final_norm_ = root.norm("layer_norm", width);
  head_ = {config_.tied_embeddings ? embeddings_
                                   : table("proj_out", config_.vocab_size, Kind::head)};
  inventory_.matrices[static_cast<int>(head_.weight)].input_norm = final_norm_.weight;

  const Quantization rounding = rounding_for(options.quantization, config_);
  BackendOptions backend = options.backend;
  backend.kv_type = whisper_kv_type(backend.kv_type, rounding);
  backend_ = make_backend(backend, pool);
  weight_bytes_ = load_inventory(inventory_, find, rounding, *backend_);
}

void TextDecoder::reserve(int slots) {
  backend_->reserve_scratch(kMostRows);
  for (const Inventory::Buffer& buffer : inventory_.buffers) {
    backend_->allocate_buffer(kMostRows, buffer.width);
  }
  slots_.resize(slots);
  logits_ = backend_->allocate_buffer(kMostLogitRows, config_.vocab_size);
  cache_ = backend_->allocate_kv_cache(shape(), slots * slot_blocks(), kWindowRows);
}

void TextDecoder::release(int first, int end) {
  if (first >= end) return;
  backend_->release_blocks(cache_,
                           std::array{BlockRange{first * slot_blocks(), end * slot_blocks()}});
}

void TextDecoder::take_encoded(std::span<const float> rows, const WindowSlot& slot) {
  backend_->write(encoded_, rows);
  slots_[slot.index] = slot;
}

void TextDecoder::store_layer(int layer, int slot) {
  const int rows = slots_[slot].layout.rows();
  windows_.clear();
  add_slot_rows(windows_, 0, rows);
  slots_[slot].layout.add_table(slot * slot_blocks(), windows_);
  backend_->begin_step(windows_);
  blocks_[layer].cross.store(*backend_, encoded_, rows, {.cache = cache_, .index = layer});
  if (AttentionTrace* trace = slots_[slot].trace) {
    trace->record_keys(layer, backend_->read(blocks_[layer].cross.keys(), rows));
  }
}

void TextDecoder::forward(std::span<const DecoderRows> windows) {
  tokens_.clear();
  windows_.clear();
  for (const auto& [slot, first_position, tokens, logit_positions] : windows) {
    const int first_row = tokens_.rows();
    const auto rows = static_cast<int>(tokens.size());
    const BlockId first_block = slot * slot_blocks();
    add_slot_rows(windows_, first_position, rows);
    slots_[slot].layout.add_table(first_block, windows_);
    add_slot_rows(tokens_, first_position, rows);
    for (int block = 0; block < blocks_for(first_position + rows); ++block) {
      tokens_.blocks.push_back(first_block + blocks_for(kWindowRows) + block);
    }
    std::ranges::copy(tokens, tokens_.tokens.begin() + first_row);
    for (const int position : logit_positions) {
      tokens_.logit_rows.push_back(first_row + position - first_position);
    }
  }
  windows_.horizons.assign(windows_.rows(), kWindowRows - 1);
  windows_.logit_rows = tokens_.logit_rows;

  backend_->begin_step(tokens_);
  backend_->embed(embeddings_, residual_);
  backend_->add_positions(positions_, residual_);
  for (int index = 0; index < config_.layers; ++index) {
    const auto& [own, cross_norm, cross] = blocks_[index];
    add_layer(*own.sublayers[0].layer, own.sublayers[0].norm, index, tokens_);
    add_layer(cross, cross_norm, index, windows_);
    trace_queries(windows, index);
    add_layer(*own.sublayers[1].layer, own.sublayers[1].norm, index, tokens_);
  }
  backend_->keep_logit_rows(residual_);
}

void TextDecoder::trace_queries(std::span<const DecoderRows> windows, int layer) {
  const size_t width = config_.hidden_size;
  for (size_t i = 0; i < windows.size(); ++i) {
    AttentionTrace* trace = slots_[windows[i].slot].trace;
    if (trace == nullptr) continue;
    const Batch::Sequence& rows = tokens_.sequences[i];
    trace->record_queries(
        layer, windows[i].first_position,
        backend_->read(blocks_[layer].cross.queries(), rows.first_row + rows.row_count)
            .subspan(rows.first_row * width));
  }
}

void TextDecoder::add_layer(const Layer& layer, const std::optional<Norm>& norm, int index,
                            const Batch& batch) {
  backend_->begin_step(batch);
  layer.forward(*backend_, {residual_, batch.rows(), norm, {.cache = cache_, .index = index}})
      .project(*backend_, batch.rows(), residual_, true);
}

std::span<float> TextDecoder::logits(int first, int count) {
  backend_->linear({"head", residual_, first, count, final_norm_},
                   std::array{LinearOutput{head_, logits_}});
  return backend_->read(logits_, count);
}

}  // namespace tokenmill
