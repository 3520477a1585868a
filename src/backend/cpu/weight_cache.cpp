#include "backend/cpu/weight_cache.h"

#include <sys/mman.h>
#include <xxhash.h>

#include <array>
#include <cstring>

#include "backend/cpu/pack.h"
#include "base/error.h"
#include "base/log.h"
#include "formats/scaled_matrix.h"

namespace tokenmill::cpu {
namespace {

/// The file is this header and then each matrix's panels, in order, from multiples of 64 bytes.
struct CacheHeader {
  std::array<char, 16> magic = {"tokenmill pack\n"};
  /// Raise it when panel_layout.h or the rounding at load changes. Other versions are rebuilt.
  uint64_t version = 4;
  uint64_t sources =
      0;  ///< A hash of the model's fingerprint and of every matrix's shape and type.
  uint64_t checksum = 0;  ///< A hash of the hashes of the panels' slices.
  std::array<uint64_t, 3> unused{};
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

uint64_t checksum(std::span<const PackedMatrix> matrices, ThreadPool& pool) {
  constexpr size_t kSliceBytes = size_t{8} << 20;
  std::vector<std::span<const std::byte>> slices;
  for (const PackedMatrix& matrix : matrices) {
    for (size_t at = 0; at < matrix.bytes(); at += kSliceBytes) {
      slices.emplace_back(matrix.data + at, std::min(kSliceBytes, matrix.bytes() - at));
    }
  }
  std::vector<uint64_t> hashes(slices.size());
  pool.run(static_cast<int>(slices.size()), [&](int i, int /*worker*/) {
    hashes[i] = XXH3_64bits(slices[i].data(), slices[i].size());
  });
  return XXH3_64bits(hashes.data(), hashes.size() * sizeof(uint64_t));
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

/// Fails with what is wrong with the file.
std::unique_ptr<PackedWeights> map_cache(std::span<const MatrixSource> sources,
                                         const WeightCacheFile& cache, ThreadPool& pool) {
  auto weights = std::make_unique<PackedWeights>();
  const std::span<const std::byte> bytes = weights->file.emplace(cache.path).bytes();
  const CacheHeader expected;
  CacheHeader header;
  if (bytes.size() < sizeof(header)) fail("it is cut short");
  madvise(const_cast<std::byte*>(bytes.data()), bytes.size(), MADV_HUGEPAGE);
  std::memcpy(&header, bytes.data(), sizeof(header));
  if (header.magic != expected.magic) fail("it is damaged");
  if (header.version != expected.version) fail("it has format version {}", header.version);
  if (header.sources != hash_sources(sources, cache.fingerprint)) fail("the model has changed");
  size_t at = sizeof(header);
  for (const MatrixSource& source : sources) {
    PackedMatrix& matrix = weights->matrices.emplace_back(packed_shape(source));
    if (at + matrix.bytes() > bytes.size()) fail("it is cut short");
    matrix.data = &bytes[at];
    at += round_up(matrix.bytes(), 64);
  }
  if (header.checksum != checksum(weights->matrices, pool)) fail("it is damaged");
  attach_input_forms(sources, *weights);
  return weights;
}

void write_cache(const PackedWeights& weights, uint64_t sources, const std::filesystem::path& path,
                 ThreadPool& pool) {
  std::error_code ignored;  // Creating the file reports it better.
  create_directories(path.parent_path(), ignored);
  AtomicFile file(path);
  const CacheHeader header{.sources = sources, .checksum = checksum(weights.matrices, pool)};
  file.write(std::as_bytes(std::span(&header, 1)));
  constexpr std::array<std::byte, 64> kPadding{};
  for (const PackedMatrix& matrix : weights.matrices) {
    file.write(std::span(matrix.data, matrix.bytes()));
    file.write(std::span(kPadding).first(round_up(matrix.bytes(), 64) - matrix.bytes()));
  }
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
      return map_cache(sources, *cache, pool);
    } catch (const Error& error) {
      log_warning("rebuilding the weight cache {}: {}", cache->path.string(), error.what());
    }
  }
  auto weights = std::make_unique<PackedWeights>();
  weights->matrices = pack_matrices(sources, kernels, weights->arena, pool);
  attach_input_forms(sources, *weights);
  if (!cache || !(present || cache->create)) return weights;
  try {
    write_cache(*weights, hash_sources(sources, cache->fingerprint), cache->path, pool);
  } catch (const Error& error) {
    if (cache->create) throw;
    log_warning("going on without the weight cache: {}", error.what());
  }
  return weights;
}

}  // namespace tokenmill::cpu
