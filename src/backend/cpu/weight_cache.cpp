#include "backend/cpu/weight_cache.h"

#include <sys/mman.h>
#include <xxhash.h>

#include <array>
#include <atomic>
#include <cstring>

#include "backend/cpu/pack.h"
#include "base/error.h"
#include "base/log.h"
#include "formats/scaled_matrix.h"

namespace tokenmill::cpu {
namespace {

/// The file is this header, each matrix's panels, in order, from multiples of 64 bytes, a checksum
/// for each matrix, and one of those checksums.
struct CacheHeader {
  std::array<char, 16> magic = {"tokenmill pack\n"};
  /// Raise it when panel_layout.h or the rounding at load changes. Other versions are rebuilt.
  uint64_t version = 5;
  /// A hash of the model's fingerprint and of every matrix's shape and type.
  uint64_t sources = 0;
  std::array<uint64_t, 4> unused{};
};
static_assert(sizeof(CacheHeader) == 64);

uint64_t hash_sources(std::span<const MatrixSource> sources, uint64_t fingerprint) {
  std::string facts;
  for (const auto& [tensor, type, smoothing] : sources) {
    facts +=
        fmt::format("{} {} {} {}\n", tensor.name, info(type).name, tensor.rows, tensor.columns);
  }
  return XXH3_64bits_withSeed(facts.data(), facts.size(), fingerprint);
}

uint64_t hash_checksums(std::span<const uint64_t> checksums) {
  return XXH3_64bits(checksums.data(), checksums.size_bytes());
}

/// Equal orders, and equal factors, get one address, which tells products that they can share their
/// prepared inputs.
void attach_input_forms(std::span<const MatrixSource> sources, PackedWeights& weights) {
  std::set<std::string_view> factors;
  for (size_t i = 0; i < sources.size(); ++i) {
    const ScaledMatrix* scaled = sources[i].tensor.scaled.get();
    PackedMatrix& matrix = weights.matrices[i];
    if (is_rotated(matrix.type)) {
      const std::string_view own(reinterpret_cast<const char*>(matrix.data + matrix.factors_at()),
                                 sizeof(float) * matrix.inputs);
      matrix.input_factors = reinterpret_cast<const float*>(factors.insert(own).first->data());
    }
    if (!has_separate_scales(matrix.type) || scaled->input_order.empty()) continue;
    matrix.input_order = weights.input_orders.insert(scaled->input_order).first->data();
  }
}

void advise_mapping(const MappedFile& file, int advice) {
  madvise(const_cast<std::byte*>(file.bytes().data()), file.bytes().size(), advice);
}

/// Points the matrices into the file and returns their checksums, or fails with what is wrong.
std::vector<uint64_t> find_matrices(std::span<const MatrixSource> sources, uint64_t fingerprint,
                                    PackedWeights& weights) {
  const std::span<const std::byte> bytes = weights.file->bytes();
  const CacheHeader expected;
  CacheHeader header;
  if (bytes.size() < sizeof(header)) fail("it is cut short");
  std::memcpy(&header, bytes.data(), sizeof(header));
  if (header.magic != expected.magic) fail("it is damaged");
  if (header.version != expected.version) fail("it has format version {}", header.version);
  if (header.unused != expected.unused) fail("it is damaged");
  if (header.sources != hash_sources(sources, fingerprint)) fail("the model has changed");
  size_t at = sizeof(header);
  for (const MatrixSource& source : sources) {
    PackedMatrix& matrix = weights.matrices.emplace_back(packed_shape(source));
    if (at + matrix.bytes() > bytes.size()) fail("it is cut short");
    matrix.data = &bytes[at];
    at += round_up(matrix.bytes(), 64);
  }
  std::vector<uint64_t> checksums(sources.size() + 1);
  if (at + std::span(checksums).size_bytes() > bytes.size()) fail("it is cut short");
  std::memcpy(checksums.data(), &bytes[at], std::span(checksums).size_bytes());
  const uint64_t last = checksums.back();
  checksums.pop_back();
  if (last != hash_checksums(checksums)) fail("it is damaged");
  return checksums;
}

/// Fails with what is wrong with the file. One that was just written is not read.
std::unique_ptr<PackedWeights> map_cache(std::span<const MatrixSource> sources,
                                         const WeightCacheFile& cache, bool is_new,
                                         ThreadPool& pool) {
  auto weights = std::make_unique<PackedWeights>();
  const MappedFile& file = weights->file.emplace(cache.path);
  const bool pages = !cache.paged.empty();
  // A huge page would bring its neighbours in with every expert.
  if (!pages) advise_mapping(file, MADV_HUGEPAGE);
  std::vector<uint64_t> checksums = find_matrices(sources, cache.fingerprint, *weights);
  std::atomic<bool> is_damaged = false;
  pool.run(is_new ? 0 : static_cast<int>(sources.size()), [&](int i, int /*worker*/) {
    if (pages && cache.paged[i]) return;
    if (matrix_checksum(weights->matrices[i]) != checksums[i]) is_damaged = true;
  });
  if (is_damaged) fail("it is damaged");
  if (pages) advise_mapping(file, MADV_RANDOM);
  attach_input_forms(sources, *weights);
  if (!pages) return weights;
  advise_mapping(file, MADV_NORMAL);
  weights->pager.emplace(weights->matrices, std::move(checksums), cache.path);
  return weights;
}

void check_room_on_disk(std::span<const MatrixSource> sources, const std::filesystem::path& path) {
  size_t bytes = 0;
  for (const MatrixSource& source : sources) bytes += packed_shape(source).bytes();
  std::error_code unknown;  // The room is then without limit.
  const uintmax_t room = space(path.parent_path(), unknown).available;
  if (bytes <= room) return;
  fail("{} needs {} MiB of disk and {} MiB is free; XDG_CACHE_HOME chooses another folder",
       path.string(), bytes >> 20, room >> 20);
}

/// How many of the first matrices to hold in memory at once.
size_t next_batch(std::span<const MatrixSource> sources) {
  constexpr size_t kBatchBytes = size_t{32} << 20;
  size_t count = 0;
  for (size_t bytes = 0; count < sources.size(); ++count) {
    bytes += packed_shape(sources[count]).bytes();
    if (bytes > kBatchBytes) break;
  }
  return std::max<size_t>(count, 1);
}

void write_cache(std::span<const MatrixSource> sources, const WeightCacheFile& cache,
                 const Kernels& kernels, ThreadPool& pool) {
  std::error_code ignored;  // Creating the file reports it better.
  create_directories(cache.path.parent_path(), ignored);
  AtomicFile file(cache.path);
  check_room_on_disk(sources, cache.path);
  if (!cache.paged.empty()) log_info("packing the weights into {}, once", cache.path.string());
  const CacheHeader header{.sources = hash_sources(sources, cache.fingerprint)};
  file.write(std::as_bytes(std::span(&header, 1)));
  constexpr std::array<std::byte, 64> kPadding{};
  std::vector<uint64_t> checksums(sources.size());
  for (size_t first = 0; first < sources.size();) {
    Arena arena;
    const std::vector<PackedMatrix> batch = pack_matrices(
        sources.subspan(first, next_batch(sources.subspan(first))), kernels, arena, pool);
    pool.run(static_cast<int>(batch.size()),
             [&](int i, int /*worker*/) { checksums[first + i] = matrix_checksum(batch[i]); });
    for (const PackedMatrix& matrix : batch) {
      file.write(std::span(matrix.data, matrix.bytes()));
      file.write(std::span(kPadding).first(round_up(matrix.bytes(), 64) - matrix.bytes()));
    }
    first += batch.size();
  }
  checksums.push_back(hash_checksums(checksums));
  file.write(std::as_bytes(std::span(checksums)));
  file.commit();
}

}  // namespace

std::unique_ptr<PackedWeights> load_packed_weights(std::span<const MatrixSource> sources,
                                                   const std::optional<WeightCacheFile>& cache,
                                                   const Kernels& kernels, ThreadPool& pool) {
  std::error_code ignored;
  const bool present = cache && exists(cache->path, ignored);
  if (present) {
    try {
      return map_cache(sources, *cache, false, pool);
    } catch (const Error& error) {
      log_warning("rebuilding the weight cache {}: {}", cache->path.string(), error.what());
    }
  }
  if (present || (cache && (cache->create || !cache->paged.empty()))) {
    try {
      write_cache(sources, *cache, kernels, pool);
      return map_cache(sources, *cache, true, pool);
    } catch (const Error& error) {
      if (cache->create) throw;
      log_warning("going on without the weight cache: {}", error.what());
    }
  }
  auto weights = std::make_unique<PackedWeights>();
  weights->matrices = pack_matrices(sources, kernels, weights->arena, pool);
  attach_input_forms(sources, *weights);
  return weights;
}

}  // namespace tokenmill::cpu
