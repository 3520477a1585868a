#include "formats/model_files.h"
#include "model/checkpoint/checkpoint.h"
#include "support/expect_error.h"
#include "support/temp_dir.h"
#include "support/write_file.h"

namespace tokenmill {
namespace {

class Safetensors : public testing::Test {
 protected:
  Safetensors() {
    put("config.json", R"({"model_type": "llama", "vocab_size": 1, "hidden_size": 2,
        "intermediate_size": 2, "num_hidden_layers": 1, "num_attention_heads": 1})");
  }

  void put(const std::string& name, std::string_view bytes) { write_file(folder_ / name, bytes); }

  /// A file with the tensor "w", described by `fields`, at an odd address.
  static std::string file_with(const std::string& fields, float first = 1) {
    std::string header = R"({"__metadata__": {"format": "pt"}, "w": {"dtype": "F32", )"
                         R"("shape": [1, 2], "data_offsets": [0, 8], )" +
                         fields + "}}";
    if (header.size() % 2 == 0) header += ' ';
    return safetensors_bytes(header, raw_bytes<float>({first, 2}));
  }
  static std::string plain_file(float first = 1) { return file_with(R"("x": 0)", first); }

  std::vector<float> read(const std::string& name = "w", int rows = 1, int columns = 2) {
    return tensor_floats(open_checkpoint(folder_.path())->tensor(name, rows, columns));
  }

  void read_from(std::string_view bytes) {
    put("model.safetensors", bytes);
    read();
  }

  TempDir folder_;
};

TEST_F(Safetensors, ReadsUnalignedTensorsAndChecksTheirShape) {
  put("model.safetensors", plain_file());
  EXPECT_THAT(read(), testing::ElementsAre(1, 2));
  EXPECT_ERROR(read("w", 2, 1), "model.safetensors: tensor 'w' is 1 x 2");
  EXPECT_ERROR(read("lm_head.weight"), "has no tensor 'lm_head.weight'");
}

TEST_F(Safetensors, ObeysTheWeightMap) {
  put("a.safetensors", plain_file(10));
  put("b.safetensors", plain_file(20));
  const auto index = [&](const std::string& map) {
    put("model.safetensors.index.json", R"({"weight_map": )" + map + "}");
  };
  index(R"({"v": "a.safetensors", "w": "b.safetensors"})");
  EXPECT_THAT(read(), testing::ElementsAre(20, 2));
  EXPECT_THAT(open_checkpoint(folder_.path())->files(), testing::SizeIs(4));
  EXPECT_ERROR(read("v"), "a.safetensors lacks tensor 'v'");
  index(R"({"w": "c.safetensors"})");
  EXPECT_ERROR(read(), "c.safetensors: No such file");
  index(R"({"w": "../b.safetensors"})");
  EXPECT_ERROR(read(), "not a file name in the same folder");
}

TEST_F(Safetensors, EveryCutIsCalledTruncation) {
  const std::string whole = plain_file();
  for (size_t size = 1; size < whole.size(); ++size) {
    EXPECT_ERROR(read_from(whole.substr(0, size)), "model.safetensors is truncated");
  }
}

TEST_F(Safetensors, NamesTheDamage) {
  EXPECT_ERROR(read_from("<html><body>404</body></html>"), "is an HTML page");
  EXPECT_ERROR(read_from("version https://git-lfs.github.com/spec/v1\n"), "Git LFS pointer");
  EXPECT_ERROR(read_from(raw_u64(UINT64_MAX) + "{}"), "is not a safetensors file");
  EXPECT_ERROR(read_from(safetensors_bytes("{]", "")), "is not valid JSON");
  EXPECT_ERROR(read_from(file_with(R"("data_offsets": [8, 0])")), "bad data_offsets");
  EXPECT_ERROR(read_from(file_with(R"("shape": [1, 3])")), "does not match its 8 bytes");
  EXPECT_ERROR(read_from(file_with(R"("shape": [4294967296, 4294967296])")), "does not match");
  EXPECT_ERROR(read_from(file_with(R"("dtype": "F8_E5M2")")), "type 'F8_E5M2'");
  put("config.json", "<!doctype html>");
  EXPECT_ERROR(read(), "config.json is an HTML page");
}

TEST_F(Safetensors, SaysWhatAFolderLacks) {
  EXPECT_ERROR(read(), "has no weights");
  put("pytorch_model.bin", "PK");
  EXPECT_ERROR(read(), "only PyTorch .bin weights");
  std::filesystem::remove(folder_ / "config.json");
  EXPECT_ERROR(read(), "is not a model folder");
  put("m.gguf", "GGUF");
  EXPECT_ERROR(read(), "name the file itself");
}

}  // namespace
}  // namespace tokenmill
