// What is refused, and why. tests/python/test_quantized_checkpoints.py checks the values.

#include <algorithm>
#include <cmath>
#include <cstring>

#include "formats/json_fields.h"
#include "model/checkpoint/checkpoint.h"

#include "backend/cpu/instruction_sets.h"
#include "backend/cpu/pack.h"
#include "formats/model_files.h"
#include "formats/scaled_layouts.h"
#include "formats/scaled_matrix.h"
#include "formats/tensor_views.h"
#include "support/expect_error.h"
#include "support/temp_dir.h"
#include "support/write_file.h"

namespace tokenmill {
namespace {

std::optional<StoredQuantization> quantization_of(const std::string& members) {
  return read_stored_quantization(JsonFields::parse("{" + members + "}", "config.json"));
}

std::string compressed_with(const std::string& weights, const std::string& more = R"("x": 0)") {
  return R"("quant_method": "compressed-tensors", "format": "pack-quantized",
            "config_groups": {"g": {"targets": ["Linear"], "weights": {)" +
         weights + "}}}, " + more;
}

TEST(StoredQuantization, RefusesByNameWhatCannotBeOpened) {
  const std::string gptq = R"("quant_method": "gptq", "bits": 4, )";
  const std::string awq = R"("quant_method": "awq", "bits": 4, )";
  const std::vector<std::pair<std::string, std::string>> cases = {
      {R"("quant_method": "bitsandbytes")", "quantized with 'bitsandbytes'"},
      {R"("bits": 4)", "no quant_method"},
      {R"("quant_method": "gptq")", "number of bits is missing"},
      {gptq + R"("bits": 5)", "5-bit GPTQ"},
      {gptq + R"("group_size": 16)", "groups of 16 weights"},
      {gptq + R"("group_size": 0)", "group size is 0"},
      {gptq + R"("dynamic": {"up": {"bits": 1}})", "1-bit weights"},
      {gptq + R"("checkpoint_format": "bitblas")", "the GPTQ layout 'bitblas'"},
      {gptq + R"("is_marlin_format": true)", "the GPTQ layout 'marlin'"},
      {gptq + R"("pack_dtype": "int16")", "packed into 'int16'"},
      {gptq + R"("adapter": {"name": "lora"})", "an adapter"},
      {awq + R"("version": "GEMV")", "the AWQ layout 'gemv'"},
      {awq + R"("bits": 8)", "8-bit AWQ"},
      {R"("quant_method": "fp8", "fmt": "e5m2")", "the FP8 type 'e5m2'"},
      {R"("quant_method": "fp8", "weight_scale_semantics": "inverse")", "weight_scale_semantics"},
      {R"("quant_method": "fp8", "weight_block_size": [128])", "must be two numbers"},
      {R"("quant_method": "modelopt", "quant_algo": "NVFP4_AWQ")", "algorithm 'nvfp4_awq'"},
      {R"("quant_algo": "NVFP4", "group_size": 32)", "NVFP4 in groups of 32"},
      {R"("quant_algo": "MIXED_PRECISION", "quantized_layers": {"a": {"quant_algo": "MXFP8"}})",
       "algorithm 'mxfp8'"},
      {compressed_with(R"("num_bits": 4, "type": "float")"), "4-bit 'float' weights"},
      {compressed_with(R"("strategy": "tensor_group")"), "strategy 'tensor_group'"},
      {compressed_with("", R"("format": "marlin-24")"), "format 'marlin-24'"},
      {compressed_with("", R"("format": "dense")"), "format 'dense'"},
      {compressed_with("", R"("sparsity_config": {"format": "sparse-bitmask"})"),
       "'sparse-bitmask'"},
      {compressed_with(
           "",
           R"("transform_config": {"config_groups": {"r": {"apply": [{"location": "input"}]}}})"),
       "a transform at the location 'input'"},
  };
  for (const auto& each : cases) EXPECT_ERROR(quantization_of(each.first), each.second);
}

TEST(StoredQuantization, QuantizingOnlyTheKvCacheLeavesAPlainModel) {
  EXPECT_FALSE(quantization_of(R"("quant_method": "compressed-tensors", "config_groups": {},
                                  "kv_cache_scheme": {"num_bits": 8})"));
  EXPECT_FALSE(quantization_of(R"("quant_method": "modelopt", "kv_cache_quant_algo": "FP8")"));
}

TEST(StoredQuantization, EstimatesWhichModulesAreSkipped) {
  const auto stored =
      quantization_of(compressed_with("", R"("ignore": ["model.layers.1", "re:.*mlp\\.down.*$"])"));
  EXPECT_TRUE(stored->covers("model.layers.12.mlp.up_proj.weight"));
  EXPECT_TRUE(stored->covers("lm_head.weight"));
  EXPECT_FALSE(stored->covers("model.layers.1.mlp.up_proj.weight"));
  EXPECT_FALSE(stored->covers("model.layers.12.mlp.down_proj.weight"));
  EXPECT_FALSE(stored->covers("model.embed_tokens.weight"));
}

/// The tensors of one checkpoint's down projection, to be damaged.
class StoredModule {
 public:
  explicit StoredModule(const std::filesystem::path& folder)
      : config_(read_model_config(TOKENMILL_CHECKPOINTS / folder)),
        file_(TOKENMILL_CHECKPOINTS / folder / kSafetensorsName) {
    for (const char* part : {"qweight", "qzeros", "scales", "g_idx", "weight", "weight_packed",
                             "weight_scale", "weight_scale_inv", "weight_zero_point",
                             "weight_g_idx", "weight_scale_2", "weight_global_scale"}) {
      if (const auto found = file_.array(kPrefix + std::string(part))) parts.emplace(part, *found);
    }
  }

  std::vector<float> values() const {
    const auto arrays = [&](const std::string& name) -> std::optional<StoredArray> {
      const auto found = parts.find(name.substr(std::strlen(kPrefix)));
      return found != parts.end() ? std::optional(found->second) : std::nullopt;
    };
    const auto tensor =
        find_scaled_matrix(*config_.quantization, arrays, kPrefix + std::string("weight"),
                           config_.hidden_size, config_.intermediate_size);
    if (!tensor) fail("no codes");
    std::vector<float> all(tensor->rows * tensor->columns);
    dequantize_rows(*tensor, 0, config_.hidden_size, all.data());
    return all;
  }

  std::map<std::string, StoredArray> parts;

 private:
  static constexpr const char* kPrefix = "model.layers.0.mlp.down_proj.";

  ModelConfig config_;
  SafetensorsFile file_;
};

TEST(ScaledLayouts, NameTheTensorThatIsMissingOrMisshapen) {
  for (const auto& entry : std::filesystem::directory_iterator(TOKENMILL_CHECKPOINTS)) {
    if (!exists(entry.path() / "config.json")) continue;
    StoredModule module(entry.path());
    EXPECT_TRUE(
        std::ranges::all_of(module.values(), [](float value) { return std::abs(value) < 1; }));
    const auto sound = module.parts;
    for (const auto& [part, array] : sound) {
      SCOPED_TRACE(entry.path().string() + " " + part);
      module.parts = sound;
      module.parts.at(part).type = "F64";
      EXPECT_ERROR(module.values(), part + "' has the type 'F64'");
      module.parts = sound;
      module.parts.at(part).columns = 7 * array.columns + 2;
      EXPECT_ERROR(module.values(), part + "' is ");
      if (part.find("scale") == std::string::npos && part != "qzeros") continue;
      module.parts.erase(part);
      EXPECT_ERROR(module.values(), "comes without its");
    }
  }
}

TEST(ScaledLayouts, ActOrderMustFillEachGroup) {
  StoredModule module("gptq-act-order");
  StoredArray& index = module.parts.at("g_idx");
  std::vector<int32_t> groups(index.columns);
  std::memcpy(groups.data(), index.bytes.data(), index.bytes.size());
  EXPECT_FALSE(std::ranges::is_sorted(groups));
  index.bytes = std::as_bytes(std::span(groups));
  const int32_t other = (groups[0] + 1) % 3;
  groups[0] = other;
  EXPECT_ERROR(module.values(), fmt::format("puts too many inputs in group {}", other));
  groups[0] = 3;
  EXPECT_ERROR(module.values(), "names group 3, but there are 3");
  groups[0] = -1;
  EXPECT_ERROR(module.values(), "names group -1");
}

TEST(ScaledLayouts, AsymmetricCodesNeedTheirZeroPoints) {
  StoredModule module("w4a16-asymmetric");
  module.parts.erase("weight_zero_point");
  EXPECT_ERROR(module.values(), "comes without its weight_zero_point");
}

TEST(ScaledLayouts, Fp8ScalesGoByEitherNameAndNeedNoDimensions) {
  StoredModule module("fp8-tensor");
  const std::vector<float> expected = module.values();
  auto scale = module.parts.extract("weight_scale_inv");
  scale.key() = "weight_scale";
  scale.mapped().rank = 0;
  module.parts.insert(std::move(scale));
  EXPECT_EQ(module.values(), expected);
}

TEST(ScaledLayouts, Mxfp4ExpertsAreReadInPlaceAndPackedWithoutLoss) {
  constexpr int kRows = 2 * 20;
  constexpr int kColumns = 96;
  constexpr std::array kE2m1 = {0.0F, 0.5F, 1.0F, 1.5F, 2.0F, 3.0F, 4.0F, 6.0F};
  std::string blocks;
  std::string scales;
  std::vector<float> values;
  for (int i = 0; i < kRows * kColumns / 2; ++i) {
    if (i % 16 == 0) scales += static_cast<char>(120 + i % 11);
    blocks += static_cast<char>(i * 37 + i / 7);
    for (const int code : {blocks.back() & 15, blocks.back() >> 4 & 15}) {
      values.push_back(std::ldexp(code < 8 ? kE2m1[code] : -kE2m1[code - 8],
                                  static_cast<uint8_t>(scales.back()) - 127));
    }
  }
  const TempDir folder;
  const SafetensorsFile file(write_file(
      folder / "m.safetensors",
      safetensors_bytes(
          R"({"e_blocks": {"dtype": "U8", "shape": [2, 20, 3, 16], "data_offsets": [0, 1920]},
          "e_scales": {"dtype": "U8", "shape": [2, 20, 3], "data_offsets": [1920, 2040]},
          "f_blocks": {"dtype": "U8", "shape": [120, 16], "data_offsets": [0, 1920]}})",
          blocks + scales)));
  const auto stored = quantization_of(
      R"("quant_method": "mxfp4", "modules_to_not_convert": ["model.layers.*.self_attn"])");
  EXPECT_TRUE(stored->covers("model.layers.0.mlp.experts.1.up_proj.weight"));
  EXPECT_FALSE(stored->covers("model.layers.0.self_attn.q_proj.weight"));
  const ArrayLookup arrays = [&](const std::string& name) { return file.array(name); };
  EXPECT_FALSE(find_mxfp4_matrix(arrays, "g"));
  EXPECT_ERROR(find_mxfp4_matrix(arrays, "f"), "comes without its scales");
  const Tensor all = find_scaled_matrix(*stored, arrays, "e", kRows, kColumns).value();
  EXPECT_EQ(tensor_values(all), values);

  const std::vector<int64_t> odd_rows = {1, 3, 5, 19};
  const Tensor view = slice_columns(select_rows(slice_rows(all, 20, 20), odd_rows), 32, 64);
  Arena arena;
  ThreadPool pool(1);
  const std::array sources = {MatrixSource{view, view.type}};
  const auto packed = cpu::pack_matrices(sources, *cpu::supported_kernels()[0], arena, pool);
  EXPECT_EQ(packed[0].type, DType::mxfp4);
  for (int i = 0; i < view.rows; ++i) {
    std::vector<float> row(64);
    cpu::unpack_output(packed[0], i, row.data());
    const auto first = values.begin() + (20 + odd_rows[i]) * kColumns + 32;
    EXPECT_EQ(row, std::vector(first, first + 64));
  }
}

}  // namespace
}  // namespace tokenmill
