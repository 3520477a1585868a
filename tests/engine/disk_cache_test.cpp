#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>

#include <set>
#include <thread>

#include "base/descriptor.h"
#include "engine/engine.h"
#include "support/expect_error.h"
#include "support/fake_model.h"
#include "support/generations.h"
#include "support/observed_model.h"
#include "support/temp_dir.h"
#include "support/write_file.h"

namespace tokenmill {
namespace {

namespace fs = std::filesystem;

class DiskCacheTest : public testing::Test {
 protected:
  /// A process's worth: it shares nothing with another but the folder.
  struct Replica {
    explicit Replica(const DiskCacheTest& test) : model(100, 1024, test.layout) {
      model.name = test.model_name;
      engine.emplace(model, pool, test.options, std::vector<TokenId>());
    }

    /// The tokens that came from a cache. The output must be right wherever they came from.
    int cached(const Request& request) {
      const GenerationUpdate update = collect(*engine->submit(request));
      std::vector<TokenId> tokens = request.prompt;
      EXPECT_EQ(std::ssize(update.tokens), request.sampling.max_tokens);
      for (const TokenId token : token_ids(update)) {
        const std::vector<float> logits = model.expected_logits(tokens);
        EXPECT_EQ(token, std::ranges::max_element(logits) - logits.begin());
        tokens.push_back(token);
      }
      last_text = tokens;
      return update.cached_tokens;
    }

    EngineStats stats() const { return engine->stats(); }

    FakeModel model;
    ThreadPool pool{1};
    std::optional<Engine> engine;
    std::vector<TokenId> last_text;
  };

  DiskCacheTest() {
    options.speculation.enabled = false;
    options.kv_cache_bytes = 200 * FakeModel::kBlockBytes;
    options.disk_cache = {.folder = root / "cache", .patience = std::chrono::minutes(1)};
  }

  int after_restart(const Request& request) const { return Replica(*this).cached(request); }

  fs::path folder() const { return options.disk_cache.folder / "tokenmill-prefixes"; }

  /// The most recently wanted first, which for one prompt is its order.
  std::vector<fs::path> entries() const {
    std::vector<fs::path> files;
    for (const fs::path& file : fs::directory_iterator(folder())) {
      if (file.filename().string().size() == 64) files.push_back(file);
    }
    std::ranges::sort(files, std::greater(),
                      [](const fs::path& file) { return last_write_time(file); });
    return files;
  }

  static void wait_for_writes(const Replica& replica, int blocks) {
    const size_t bytes = blocks * HashingCache::kBlockBytes;
    while (replica.stats().disk.written_bytes < bytes) std::this_thread::yield();
  }

  TempDir root;
  CacheLayout layout;
  std::string model_name = "fake";
  EngineOptions options;
  const Request prompt = test_request(1, 330, 8);
};

TEST_F(DiskCacheTest, APromptAndItsAnswerOutliveTheEngineInEveryLayout) {
  for (const CacheLayout& each :
       {CacheLayout{}, CacheLayout{{40, 0, 40}}, CacheLayout{{70}}, CacheLayout{{0}, 3}}) {
    layout = each;
    Request turn = test_request(1, 330, 100);
    {
      Replica first(*this);
      EXPECT_EQ(first.cached(turn), 0);
      turn.prompt = first.last_text;
    }
    EXPECT_EQ(after_restart(prompt), layout.state_blocks > 0 ? 304 : 320);
    Replica next(*this);
    EXPECT_EQ(next.cached(turn), 416);
    EXPECT_EQ(next.stats().restored_tokens, 416);
    EXPECT_EQ(next.stats().disk.errors, 0);
  }
}

TEST_F(DiskCacheTest, WhatMemoryEvictsComesBackAndARunningReplicaSeesIt) {
  options.kv_cache_bytes = 24 * FakeModel::kBlockBytes;
  Replica one(*this);
  Replica other(*this);
  one.cached(prompt);
  wait_for_writes(one, 21);
  EXPECT_EQ(other.cached(prompt), 320);
  one.cached(test_request(2, 370, 8));
  EXPECT_EQ(one.cached(prompt), 320);
  EXPECT_GT(one.stats().restored_tokens, 250);
}

TEST_F(DiskCacheTest, APrefixThatManyWantIsReadOnce) {
  after_restart(prompt);
  Replica replica(*this);
  for (const auto& generation : replica.engine->submit_all(std::vector(6, prompt))) {
    EXPECT_EQ(collect(*generation).cached_tokens, 320);
  }
  EXPECT_EQ(replica.stats().disk.read_bytes, 20 * HashingCache::kBlockBytes);
}

TEST_F(DiskCacheTest, SaltsModelsAndOtherTokensShareNothing) {
  Request salted = prompt;
  salted.cache_salt = "a key";
  EXPECT_EQ(after_restart(salted), 0);
  EXPECT_EQ(after_restart(prompt), 0);
  EXPECT_EQ(after_restart(salted), 320);
  salted.cache_salt = "another key";
  EXPECT_EQ(after_restart(salted), 0);
  Request changed = prompt;
  changed.prompt[100] ^= 1;
  EXPECT_EQ(after_restart(changed), 96);
  model_name = "retrained";
  EXPECT_EQ(after_restart(prompt), 0);
}

TEST_F(DiskCacheTest, OnlyItsOwnerCanReadIt) {
  const auto is_private = [](const fs::path& path) {
    return (fs::status(path).permissions() & ~fs::perms::owner_all) == fs::perms::none;
  };
  after_restart(prompt);
  EXPECT_TRUE(is_private(options.disk_cache.folder));
  for (const fs::path& file : fs::directory_iterator(folder())) EXPECT_TRUE(is_private(file));
  fs::permissions(folder(), fs::perms::all);
  after_restart(prompt);
  EXPECT_TRUE(is_private(folder()));
}

TEST_F(DiskCacheTest, DamageCostsWhatFollowsItAndIsMended) {
  after_restart(prompt);
  const fs::path victim = entries()[10];
  const std::string sound = read_file(victim, 1 << 20);
  std::vector<std::string> damaged = {"", sound.substr(0, sound.size() - 1),
                                      read_file(entries()[11], 1 << 20)};
  for (const size_t at : {size_t{0}, size_t{16}, size_t{100}, sound.size() - 1}) {
    damaged.emplace_back(sound)[at] ^= 1;
  }
  for (const std::string& contents : damaged) {
    write_file(victim, contents);
    write_file(folder() / "usage", contents);
    {
      Replica replica(*this);
      EXPECT_EQ(replica.cached(prompt), 160);
      EXPECT_EQ(replica.stats().disk.errors, 1);
    }
    EXPECT_EQ(read_file(victim, 1 << 20), sound);
  }
}

TEST_F(DiskCacheTest, ReplicasKeepOneLimitAndEvictTheEndsOfOldPrefixesFirst) {
  constexpr int kEntries = 50;
  options.disk_cache.bytes = kEntries * 4096;
  write_file(folder() / "notes.txt", "not ours");
  {
    Replica one(*this);
    Replica other(*this);
    for (int text = 10; text < 20; ++text)
      (text % 2 == 0 ? one : other).cached(test_request(text, 330, 1));
  }
  EXPECT_LE(entries().size(), kEntries);
  EXPECT_GE(entries().size(), kEntries * 8 / 10);
  after_restart(prompt);
  after_restart(test_request(2, 600, 1));
  const int kept = after_restart(prompt);
  EXPECT_GT(kept, 0);
  EXPECT_LT(kept, 320);

  options.disk_cache.bytes /= 5;
  after_restart(prompt);
  EXPECT_LE(entries().size(), kEntries / 5);
  EXPECT_TRUE(exists(folder() / "notes.txt"));
}

TEST_F(DiskCacheTest, ItGoesOnWhenWritesFailOrTheFolderIsRemoved) {
  after_restart(prompt);
  create_directory(folder() / "partial");
  {
    Replica replica(*this);
    EXPECT_EQ(replica.cached(prompt), 320);
    EXPECT_EQ(replica.cached(test_request(2, 330, 1)), 0);
    while (replica.stats().disk.errors < 2) std::this_thread::yield();
    remove_all(options.disk_cache.folder);
    EXPECT_EQ(replica.cached(test_request(3, 330, 1)), 0);
  }
  EXPECT_EQ(after_restart(test_request(3, 330, 1)), 320);
}

TEST_F(DiskCacheTest, AReadThatHangsHoldsUpNobodyElse) {
  after_restart(prompt);
  // Opening a pipe waits for its other end.
  const fs::path pipe = entries()[10];
  remove(pipe);
  ASSERT_EQ(mkfifo(pipe.c_str(), 0600), 0);
  {
    Replica replica(*this);
    auto stuck = replica.engine->submit(prompt);
    while (replica.stats().disk.read_bytes < 10 * HashingCache::kBlockBytes)
      std::this_thread::yield();
    EXPECT_EQ(replica.cached(test_request(2, 20, 50)), 0);
    EXPECT_FALSE(stuck->take().finish);
    stuck.reset();
    while (replica.stats().kv_blocks_in_use > 0) std::this_thread::yield();
    const Descriptor other_end(open(pipe.c_str(), O_WRONLY));
  }
}

TEST_F(DiskCacheTest, ADiskThatHangsIsGivenUp) {
  after_restart(prompt);
  const fs::path pipe = entries()[0];
  remove(pipe);
  ASSERT_EQ(mkfifo(pipe.c_str(), 0600), 0);
  const Descriptor ledger(open((folder() / "usage").c_str(), O_RDONLY));
  ASSERT_EQ(flock(ledger.get(), LOCK_EX), 0);
  options.disk_cache.patience = std::chrono::milliseconds(50);
  options.kv_cache_bytes = 24 * FakeModel::kBlockBytes;
  Replica replica(*this);
  for (int text = 1; text < 5; ++text) EXPECT_EQ(replica.cached(test_request(text, 330, 8)), 0);
  EXPECT_EQ(replica.stats().disk.errors, 1);

  // The writer now gets to blocks that have long held other prompts.
  const Descriptor other_end(open(pipe.c_str(), O_RDWR));
  remove(pipe);
  ASSERT_EQ(write(other_end.get(), std::string(64, 'x').data(), 64), 64);
  flock(ledger.get(), LOCK_UN);
  wait_for_writes(replica, 23);  // All that memory still has.
  options.disk_cache.patience = std::chrono::minutes(1);
  EXPECT_LT(after_restart(test_request(2, 330, 8)), 320);
  EXPECT_EQ(after_restart(test_request(4, 330, 8)), 320);
}

TEST_F(DiskCacheTest, WhatCanNeverWorkIsRefusedByName) {
  options.disk_cache.bytes = 10;
  EXPECT_ERROR(after_restart(prompt), "--prefix-cache-disk-bytes");
  options.disk_cache = {.folder = write_file(root / "a-file", "")};
  EXPECT_ERROR(after_restart(prompt), "--prefix-cache-dir: cannot use");
  model_name.clear();
  EXPECT_ERROR(after_restart(prompt), "--prefix-cache-dir cannot keep");
}

TEST_F(DiskCacheTest, RealModelsShareOnlyWithTheirLikeAndRanksRestoreExactly) {
  const std::vector<std::pair<const char*, ModelOptions>> models = {
      {"llama", {}},
      {"qwen2", {}},
      {"llama", {.quantization = Quantization::int8}},
      {"llama", {.backend = {.kv_type = KvType::int8}}},
      {"llama", {.parallel = {.tensor = 2}}},
      {"llama", {.parallel = {.pipeline = 2}}},
      {"qwen3_5_text", {.parallel = {.pipeline = 2}}}};
  Request request = test_request(1, 150, 4);
  request.sampling.logprobs = 0;
  options.kv_cache_bytes = 8 << 20;
  options.max_num_batched_tokens = 64;
  for (auto [family, loading] : models) {
    loading.identify = true;
    std::set<std::vector<float>> outputs;
    for (const bool is_warm : {false, true}) {
      ThreadPool pool(1);
      ObservedModel model(family, loading, pool);
      Engine engine(model, pool, options, {});
      const GenerationUpdate update = collect(*engine.submit(request));
      EXPECT_EQ(update.cached_tokens >= 128, is_warm) << model.identity();
      std::vector<float> logprobs;
      logprobs.reserve(update.tokens.size());
      for (const ScoredToken& token : update.tokens) logprobs.push_back(token.logprob);
      EXPECT_EQ(logprobs.size(), 4);
      outputs.insert(logprobs);
    }
    EXPECT_EQ(outputs.size(), 1) << family;
  }
}

}  // namespace
}  // namespace tokenmill
