#include "backend/cpu/weight_cache.h"

#include <array>

#include "backend/cpu/instruction_sets.h"
#include "backend/op_suite.h"
#include "support/expect_error.h"
#include "support/temp_dir.h"

namespace tokenmill {
namespace {

class WeightCacheTest : public testing::Test {
 protected:
  /// Whether the weights came from the file. Either way they must be the right ones.
  bool load() {
    const auto weights = cpu::load_packed_weights(sources_, cache_, kernels_, pool_);
    const auto packed = cpu::load_packed_weights(sources_, {}, cpu::kPortableKernels, pool_);
    for (size_t i = 0; i < sources_.size(); ++i) {
      const cpu::PackedMatrix& expected = packed->matrices[i];
      EXPECT_EQ(std::memcmp(weights->matrices[i].data, expected.data, expected.bytes()), 0);
    }
    if (is_rotated(sources_.back().type)) {
      EXPECT_EQ(weights->matrices.back().input_factors[63], 0.5F);
    }
    return weights->file.has_value();
  }

  void create() {
    cache_.create = true;
    load();
    cache_.create = false;
  }

  void expect_rebuilt() {
    const std::string before = contents();
    EXPECT_TRUE(load());
    EXPECT_NE(contents(), before);
  }

  std::string contents() const { return read_file(cache_.path, 1 << 20); }

  void replace_file(const std::string& contents) const {
    AtomicFile file(cache_.path);
    file.write(contents);
    file.commit();
  }

  const cpu::Kernels& kernels_ = cpu::chosen_kernels();
  TempDir folder_;
  ThreadPool pool_{2};
  TestMatrix first_{DType::q4_0, 10, 96, 1};
  TestMatrix second_{DType::bf16, 40, 64, 2};
  std::array<MatrixSource, 3> sources_ = {
      first_.source(), second_.source(),
      MatrixSource{second_.source().tensor, DType::rotated_int4,
                   [](ThreadPool&) { return std::vector(64, 0.5F); }}};
  WeightCacheFile cache_{folder_ / "cache/model.packed", 1, false};
};

TEST_F(WeightCacheTest, IsWrittenOnlyOnRequestAndThenMapped) {
  EXPECT_FALSE(load());
  EXPECT_FALSE(exists(cache_.path));
  create();
  EXPECT_TRUE(load());
}

TEST_F(WeightCacheTest, IsRebuiltWhenTheModelOrItsTypesChange) {
  create();
  cache_.fingerprint = 2;
  expect_rebuilt();
  sources_[1].type = DType::q8_0;
  expect_rebuilt();
}

TEST_F(WeightCacheTest, IsRebuiltWhenDamagedOrOfAnotherVersion) {
  create();
  const std::string sound = contents();
  for (const size_t at :
       {size_t{0}, size_t{16}, size_t{24}, size_t{32}, size_t{100}, sound.size() - 1}) {
    std::string damaged = sound;
    damaged[at] ^= 2;
    replace_file(damaged);
    expect_rebuilt();
  }
  for (const size_t size : {size_t{0}, size_t{10}, sound.size() - 1}) {
    replace_file(sound.substr(0, size));
    expect_rebuilt();
  }
}

TEST_F(WeightCacheTest, APagedMatrixIsReadAndCheckedOnlyWhenItIsUsed) {
  cache_.paged = {true, true, false};
  EXPECT_TRUE(load());
  std::string damaged = contents();
  damaged[100] ^= 2;
  replace_file(damaged);

  const auto weights = cpu::load_packed_weights(sources_, cache_, kernels_, pool_);
  EXPECT_EQ(contents(), damaged);
  cpu::ExpertPager::read_ahead(weights->matrices[1]);
  weights->pager->check(weights->matrices[1]);
  EXPECT_ERROR(weights->pager->check(weights->matrices[0]), "is damaged");
  EXPECT_FALSE(exists(cache_.path));
  EXPECT_TRUE(load());
}

TEST_F(WeightCacheTest, AFolderThatCannotBeWrittenIsNamed) {
  create();
  cache_.path /= "under-a-file";
  cache_.create = true;
  EXPECT_ERROR(load(), "under-a-file");
}

}  // namespace
}  // namespace tokenmill
