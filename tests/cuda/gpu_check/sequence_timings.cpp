#include <array>
#include <numeric>

#include "backend/accelerator.h"
#include "base/error.h"
#include "cuda/gpu_check/op_bench.h"

namespace tokenmill {
namespace {

/// `sequences` with `rows` each from position `first` on, and `blocks` blocks of their own.
Batch even_batch(int sequences, int first, int rows, int blocks) {
  Batch batch = cuda::batch_of_rows(sequences * rows);
  batch.blocks.resize(static_cast<size_t>(sequences) * blocks);
  std::iota(batch.blocks.begin(), batch.blocks.end(), 0);
  for (int i = 0; i < sequences; ++i) {
    batch.sequences.push_back(
        {i * rows, rows, i * blocks, {i * blocks, i * blocks, first, first + rows}});
    for (int row = 0; row < rows; ++row) batch.positions.push_back(first + row);
  }
  return batch;
}

struct TimedContexts {
  int sequences;
  int length;
  int rows;  ///< The last of each, which attend.
};

void time_contexts(const TimingSizes& sizes, AttentionShape shape, KvType type,
                   const TimedContexts& work, const EmitFigures& emit) {
  const auto [sequences, length, rows] = work;
  const OpBench bench(sizes, type);
  Backend& ops = *bench.ops;
  const int blocks = blocks_for(length);
  const double bytes = 1.0 * ops.kv_block_bytes(shape) / kBlockTokens * sequences * length;
  shape.layers = bench.copies(bytes);
  bench.load();
  Attention op{.cache = ops.allocate_kv_cache(shape, sequences * blocks, length),
               .queries = bench.noise(shape.heads * shape.head_dim),
               .keys = bench.noise(shape.kv_heads * shape.head_dim),
               .rotations = bench.noise(shape.head_dim)};
  op.values = shape.is_latent ? op.keys : bench.noise(shape.kv_heads * shape.head_dim);
  const BufferId output = bench.noise(shape.heads * shape.head_dim);
  const auto store = [&](int call) {
    op.layer = call % shape.layers;
    ops.rotate_and_store(op);
  };
  const int chunk = bench.most_rows() / sequences;
  for (int first = 0; first < length; first += chunk) {
    const Batch batch = even_batch(sequences, first, std::min(chunk, length - first), blocks);
    ops.begin_step(batch);
    for (int layer = 0; layer < shape.layers; ++layer) store(layer);
    ops.read(output, 0);
  }
  const Batch batch = even_batch(sequences, length - rows, rows, blocks);
  const std::string label = fmt::format("{} x {} rows at {}", sequences, rows, length);
  const double stored = 4.0 * batch.rows() * (shape.heads + 2 * shape.kv_heads) * shape.head_dim;
  emit(bench.card.rate("rotate and store " + label, bench.time(batch, store), stored, 0, false));
  const double seconds = bench.time(batch, [&](int call) {
    op.layer = call % shape.layers;
    ops.attend(op, false, output);
  });
  const double scores = (length - (rows - 1) / 2.0) * batch.rows() * shape.heads;
  emit(bench.card.rate("attend " + label, seconds, bytes, 4 * scores * shape.head_dim, false));
}

void time_attention(const TimingSizes& sizes, const AttentionShape& shape, KvType type,
                    const EmitFigures& emit) {
  const int halfway = sizes.prompt_tokens + sizes.output_tokens / 2;
  for (const int streams : sizes.streams)
    time_contexts(sizes, shape, type, {streams, halfway, 1}, emit);
  time_contexts(sizes, shape, type, {1, 8 * sizes.prefill_rows, 1}, emit);
  time_contexts(sizes, shape, type, {1, sizes.prefill_rows, sizes.prefill_rows}, emit);
}

void time_recurrence(const TimingSizes& sizes, const RecurrentShape& shape,
                     const EmitFigures& emit) {
  const OpBench bench(sizes);
  Backend& ops = *bench.ops;
  bench.load();
  const double state = 4.0 * (shape.key_dim * shape.values() + shape.conv_width * shape.channels());
  for (const int rows : bench.row_counts()) {
    const int sequences = rows == sizes.prefill_rows ? 1 : rows;
    const int layers = bench.copies(sequences * state);
    const ModelConfig& model = sizes.config;
    const AttentionShape layout{8, model.heads, model.kv_heads, model.head_dim, 1, layers, shape};
    const int blocks = ops.state_blocks(layout);
    const KvCacheId cache = ops.allocate_kv_cache(layout, sequences * blocks, rows + 1);
    const cuda::RecurrenceProbe layer(ops, shape, rows);
    layer.write({0, rows});
    const auto advance = [&](int call) { layer.run(cache, call % layers); };
    const int each = rows / sequences;
    const Batch start = even_batch(sequences, 0, 1, blocks);
    ops.begin_step(start);
    for (int call = 0; call < layers; ++call) advance(call);
    const double seconds = bench.time(even_batch(sequences, 1, each, blocks), advance);
    const double moved = 4.0 * rows * (shape.channels() + shape.values());
    emit(bench.card.rate(fmt::format("{} x {} rows", sequences, each), seconds,
                         2 * sequences * state + moved, 0, false));
  }
}

void time_sampling(const TimingSizes& sizes, const EmitFigures& emit) {
  const OpBench bench(sizes);
  bench.load();
  Accelerator& device = *bench.ops->accelerator();
  const int vocab_size = sizes.config.vocab_size;
  const int most = sizes.streams.back();
  const BufferId logits = device.allocate_logits(most, vocab_size);
  cuda::write_rows(*bench.ops, logits, cuda::probe_noise(vocab_size, 1, 3), vocab_size, {0, most});
  const std::array edits = {LogitEdit{.token = 1, .presence = 1}};
  for (auto [name, draw] : {std::pair{"greedy", Draw{}},
                            {"temperature", {.temperature = 1}},
                            {"top-k", {.temperature = 1, .top_k = 40}},
                            {"top-p", {.temperature = 1, .top_p = 0.9F}},
                            {"a penalty", {.temperature = 1, .edits = 1}},
                            {"logprobs", {.logprobs = 5}},
                            {"favourites", {.favourites = 8}}}) {
    draw.reach = std::numeric_limits<float>::infinity();
    for (const int rows : sizes.streams) {
      const std::vector<Draw> draws(rows, draw);
      // Draws are in no graph, and a step waits for them.
      double best = std::numeric_limits<double>::infinity();
      for (int call = 0; call < sizes.repeats; ++call) {
        const Instant start = steady_now();
        device.queue_draws(logits, {draws, edits, {}});
        device.wait_for_draws();
        best = std::min(best, seconds_between(start, steady_now()));
      }
      emit(bench.card.rate(fmt::format("{}, {} rows", name, rows), best, 4.0 * rows * vocab_size, 0,
                           false));
    }
  }
}

}  // namespace

void add_sequence_timings(const TimingSizes& sizes, std::vector<GpuTask>& tasks) {
  const ModelConfig& model = sizes.config;
  const int dim = model.head_dim;
  for (const int head_dim : {dim, dim / 2, 2 * dim, 4 * dim}) {
    const int kv_heads = std::max(1, model.kv_heads * dim / head_dim);
    const AttentionShape shape{1, kv_heads * model.heads / model.kv_heads, kv_heads, head_dim};
    for (const auto& [bits, type] : {std::pair{8, KvType::int8}, {16, KvType::f16}}) {
      tasks.push_back({fmt::format("kernels/attention/heads of {}, {}-bit", head_dim, bits),
                       std::bind_front(time_attention, sizes, shape, type)});
    }
  }
  // At full size, the shapes of DeepSeek-V2-Lite, Qwen3.5, Granite 4.0 and LFM2.
  const AttentionShape latent{.layers = 1,
                              .heads = model.heads / 2,
                              .kv_heads = 1,
                              .head_dim = dim * 9 / 2,
                              .is_latent = true};
  tasks.push_back(
      {"kernels/attention/latent", std::bind_front(time_attention, sizes, latent, KvType::f16)});
  using Kind = RecurrentShape::Kind;
  for (const auto& [name, shape] :
       {std::pair{"delta rule", RecurrentShape{model.heads / 2, model.heads, dim, dim, 4}},
        {"Mamba-2", {1, 2 * model.heads, dim, dim / 2, 4, false, Kind::mamba2}},
        {"convolution", {8, 8, 0, model.hidden_size / 16, 3, false, Kind::convolution}}}) {
    tasks.push_back(
        {fmt::format("kernels/{}", name), std::bind_front(time_recurrence, sizes, shape)});
  }
  tasks.push_back({"kernels/sampling", std::bind_front(time_sampling, sizes)});
}

}  // namespace tokenmill
