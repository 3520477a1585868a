#include <array>
#include <random>

#include "base/error.h"
#include "cuda/gpu_check/op_bench.h"
#include "formats/scaled_matrix.h"

namespace tokenmill {
namespace {

struct TimedFormat {
  const char* name;
  DType type;
  bool has_blocks = false;
};

/// One for each kernel that multiplies.
constexpr std::array<TimedFormat, 6> kTimedFormats = {{{"16-bit", DType::bf16},
                                                       {"fp8", DType::fp8},
                                                       {"fp8 in blocks", DType::fp8, true},
                                                       {"8-bit", DType::q8_0},
                                                       {"4-bit", DType::q4_0},
                                                       {"fp4", DType::mxfp4}}};

/// Matrices whose rows are windows into one run of noise.
class NoiseMatrices {
 public:
  NoiseMatrices() : codes_(values_.size()), scales_(values_.size(), 1e-4F) {
    std::minstd_rand random;
    // Without its lowest bit, no FP8 code is NaN.
    for (std::byte& code : codes_) code = static_cast<std::byte>(random() & 0xfe);
    // A block starts with its scale's exponent.
    fp4_blocks_ = codes_;
    for (size_t at = 0; at < codes_.size(); at += kFp4BlockBytes) fp4_blocks_[at] = std::byte{120};
  }

  MatrixSource make(const TimedFormat& format, int outputs, int inputs) const {
    if (format.has_blocks) {
      ScaledMatrix matrix{DType::fp8, outputs, inputs, 128, 128, {codes_, 8, 1}};
      matrix.scales = {"", DType::f32, ceil_div(outputs, 128), matrix.groups(),
                       std::as_bytes(std::span(scales_))};
      return {scaled_tensor("noise", matrix, nullptr), DType::fp8};
    }
    if (format.type == DType::mxfp4) {
      Tensor blocks{"noise", DType::mxfp4, outputs, inputs, fp4_blocks_};
      blocks.row_stride = kFp4BlockBytes;
      return {blocks, DType::mxfp4};
    }
    Tensor tensor{"noise", DType::f32, outputs, inputs, std::as_bytes(std::span(values_))};
    tensor.row_stride = sizeof(float);
    return {tensor, format.type == DType::bf16 ? DType::f32 : format.type};
  }

 private:
  static constexpr size_t kFp4BlockBytes = 17;

  std::vector<float> values_ = cuda::probe_noise(1 << 19, 1, 0.02F);
  std::vector<std::byte> codes_;
  std::vector<float> scales_;
  std::vector<std::byte> fp4_blocks_;
};

struct TimedShape {
  const char* name;
  int outputs;
  int inputs;
  bool is_gated = false;
};

/// With the norm and rounding before it and the finish after it, as a model pays for it.
void time_product(const TimingSizes& sizes, const TimedFormat& format, const TimedShape& shape,
                  const EmitFigures& emit) {
  const OpBench bench(sizes);
  const NoiseMatrices noise;
  const MatrixSource source = noise.make(format, shape.outputs, shape.inputs);
  const int parts = shape.is_gated ? 2 : 1;
  const auto bytes = static_cast<double>(parts * bench.ops->matrix_bytes(source));
  const int copies = bench.copies(bytes);
  bench.load(std::vector(parts * copies, source));
  const BufferId input = bench.noise(shape.inputs);
  const BufferId output = bench.ops->allocate_buffer(bench.most_rows(), shape.outputs);
  const Norm norm{bench.ops->load_vector(std::vector(shape.inputs, 1.0F)), 1e-5F};
  for (const int rows : bench.row_counts()) {
    const double seconds = bench.time(cuda::batch_of_rows(rows), [&](int call) {
      const int first = call % copies * parts;
      const LinearInput from{"product", input, 0, rows, norm};
      if (shape.is_gated) {
        bench.ops->gated_linear(from, {{MatrixId{first}}, {MatrixId{first + 1}}}, output);
      } else {
        bench.ops->linear(from, std::array{LinearOutput{{MatrixId{first}}, output}});
      }
    });
    emit(bench.card.rate(fmt::format("{}, {} rows", shape.name, rows), seconds, bytes,
                         2.0 * parts * rows * shape.outputs * shape.inputs,
                         format.type == DType::fp8));
  }
}

void time_products(const TimingSizes& sizes, const TimedFormat& format, const EmitFigures& emit) {
  const ModelConfig& model = sizes.config;
  const int hidden = model.hidden_size;
  for (const TimedShape& shape :
       {TimedShape{"queries, keys, values", (model.heads + 2 * model.kv_heads) * model.head_dim,
                   hidden},
        TimedShape{"attention's output", hidden, model.heads * model.head_dim},
        TimedShape{"gate and up", model.intermediate_size, hidden, true},
        TimedShape{"down", hidden, model.intermediate_size}}) {
    time_product(sizes, format, shape, emit);
  }
  if (format.type != DType::bf16) return;
  TimingSizes few = sizes;
  few.prefill_rows = 2 * sizes.streams.back();
  time_product(few, format, {"head", model.vocab_size, hidden}, emit);
}

/// At full size, the shape of Qwen3-30B-A3B's.
void time_experts(const TimingSizes& sizes, const TimedFormat& format, const EmitFigures& emit) {
  const int hidden = sizes.config.hidden_size / 2;
  const ExpertShape shape{4 * sizes.config.heads, 8, round_up(hidden * 3 / 8, 32)};
  const OpBench bench(sizes);
  const NoiseMatrices noise;
  std::vector<MatrixSource> matrices;
  std::vector<Expert> experts;
  for (int i = 0; i < shape.count; ++i) {
    matrices.insert(matrices.end(), 2, noise.make(format, shape.intermediate_size, hidden));
    matrices.push_back(noise.make(format, hidden, shape.intermediate_size));
    experts.push_back({MatrixId{3 * i}, MatrixId{3 * i + 1}, MatrixId{3 * i + 2}});
  }
  matrices.push_back(noise.make(kTimedFormats[0], shape.count, hidden));
  bench.ops->load_matrices(matrices, std::nullopt);
  const ExpertsId id = bench.ops->group_experts({shape, 0, experts});
  bench.ops->reserve_scratch(bench.most_rows());
  const BufferId input = bench.noise(hidden, bench.most_rows() + sizes.repeats);
  const BufferId output = bench.noise(hidden);
  for (const int rows : bench.row_counts()) {
    const double seconds = bench.time(cuda::batch_of_rows(rows), [&](int call) {
      bench.ops->mix_experts({"experts", input, call, rows}, {{MatrixId{3 * shape.count}}}, id,
                             output);
    });
    const double read = shape.count * (1 - std::pow(1 - 1.0 * shape.chosen / shape.count, rows));
    emit(bench.card.rate(fmt::format("{} of {}, {} rows", shape.chosen, shape.count, rows), seconds,
                         3 * read * bench.ops->matrix_bytes(matrices[0]),
                         6.0 * rows * shape.chosen * hidden * shape.intermediate_size, false));
  }
}

void time_row_ops(const TimingSizes& sizes, const EmitFigures& emit) {
  const ModelConfig& model = sizes.config;
  const int width = model.heads * model.head_dim;
  const OpBench bench(sizes);
  const NoiseMatrices noise;
  bench.load(std::array{noise.make(kTimedFormats[0], width, model.head_dim)});
  const BufferId input = bench.noise(width);
  const BufferId output = bench.noise(width);
  const Norm norm{bench.ops->load_vector(std::vector(width, 1.0F)), 1e-5F};
  const Columns heads{input, 0, model.head_dim};
  const RowMap head_norms{.input = heads,
                          .output = {output, 0, model.head_dim},
                          .width = model.head_dim,
                          .runs = model.heads,
                          .epsilon = 1e-5F};
  for (const int rows : bench.row_counts()) {
    const auto time = [&](const char* name, int passes, const std::function<void(int)>& op) {
      emit(bench.card.rate(fmt::format("{}, {} rows", name, rows),
                           bench.time(cuda::batch_of_rows(rows), op), 4.0 * passes * rows * width,
                           0, false));
    };
    time("norm and add", 3, [&](int) { bench.ops->add({"add", input, 0, rows, norm}, 1, output); });
    time("norm of each head", 2, [&](int) { bench.ops->map_rows(head_norms, rows); });
    time("product by head", 2,
         [&](int) { bench.ops->linear_by_head({heads, MatrixId{0}, model.heads}, rows, output); });
  }
}

}  // namespace

void add_product_timings(const TimingSizes& sizes, std::vector<GpuTask>& tasks) {
  for (const TimedFormat& format : kTimedFormats) {
    tasks.push_back({fmt::format("kernels/products/{}", format.name),
                     std::bind_front(time_products, sizes, format)});
  }
  for (const TimedFormat& format : kTimedFormats) {
    if (format.has_blocks) continue;
    tasks.push_back({fmt::format("kernels/experts/{}", format.name),
                     std::bind_front(time_experts, sizes, format)});
  }
  tasks.push_back({"kernels/rows", std::bind_front(time_row_ops, sizes)});
}

}  // namespace tokenmill
