#pragma once

#include "backend/cuda/kernels/attention_tile.cuh"

namespace tokenmill::cuda {

/// One warp's part in the attention of its team's slots. Steps are aligned to absolute positions,
/// and one that a slot cannot see leaves that slot's state as it was, bit for bit. Every warp of a
/// team runs the same softmax, so sharing out tokens or values changes no sum.
template <int kDims, PageKind kKind, bool kFewRows>
class WarpAttention {
 public:
  static constexpr AttendShape kShape = attend_shape({kDims, kKind}, kFewRows);
  static constexpr int kParts = kShape.parts;
  static constexpr int kStepPages = kShape.step_pages;
  static constexpr int kPageBytes = PageFormat{kDims, kKind}.bytes();

  /// The tile's slots see nothing outside [begin, end), where a page may hold anything, even NaN.
  __device__ __forceinline__ WarpAttention(const AttendArgs& args, const TileView& tile, int begin,
                                           int end)
      : args_(args), tile_(tile), begin_(begin), end_(end) {
#pragma unroll
    for (int which = 0; which < 2; ++which) {
      // A lane without a slot repeats the last one, and stores nothing.
      const int own = least(slot(which), tile.slots() - 1);
      first_seen_[which] = tile.first_seen(own);
      last_seen_[which] = tile.last_seen(own);
      merged_[which] = tile.before_chunks(own);
      query_rows_[which] = reinterpret_cast<const uint2*>(
                               args.cache.queries + tile.head(own) * kDims + first_key_dim()) +
                           lane_index() % 4;
      if constexpr (kHoldsQueries) {
#pragma unroll
        for (int i = 0; i < kKeyDims / 16; ++i) queries_[which][i] = query_rows_[which][4 * i];
      }
    }
  }

  __device__ __forceinline__ bool has_slots() const { return team() * kTeamSlots < tile_.slots(); }

  __device__ __forceinline__ void begin_chunk() {
    chunk_[0] = chunk_[1] = {};
#pragma unroll
    for (int i = 0; i < kValueDims / 2; ++i) sums_[i / 4][i % 4] = 0;
  }

  /// For the step whose first position is `token`. All of the team must have done this before any
  /// calls accumulate().
  __device__ __forceinline__ void score(const char* pages, int token) {
    if constexpr (kSharesTokens) {
      const int first = part() * kEights / kParts;
      float own[kEights / kParts][4] = {};
      if (is_wanted(token + first / 2 * kPageTokens)) multiply_keys(pages, first, own);
      finish_scores(pages, token, first, own);
      hand_over(first, own);
    } else {
#pragma unroll
      for (int i = 0; i < 4 * kEights; ++i) scores_[i / 4][i % 4] = 0;
      multiply_keys(pages, 0, scores_);
      if constexpr (kParts > 1) hand_over(part() * kEights, scores_);
    }
  }

  __device__ __forceinline__ void accumulate(const char* pages, int token) {
    if constexpr (kParts > 1) collect_scores();
    if constexpr (!kSharesTokens) finish_scores(pages, token, 0, scores_);
    weigh<0>(pages);
    // A row of a product depends on no other, so those of missing slots may be anything.
    if (!kSharesTokens || tile_.slots() > kTeamSlots / 2) weigh<1>(pages);
#pragma unroll
    for (int page = 0; page < kStepPages; ++page) {
      const int first = token + page * kPageTokens;
      if (!is_wanted(first)) continue;
      add_values(pages + page * kPageBytes, first, scores_[2 * page], scores_[2 * page + 1]);
    }
  }

  __device__ __forceinline__ void end_chunk(bool is_first, bool is_last) {
#pragma unroll
    for (int which = 0; which < 2; ++which) {
      chunk_[which].total = reduce_lanes<4>(chunk_[which].total, Sum());
      if (const int own = unhoisted(slot(which)); own < tile_.slots()) {
        if (tile_.chunk() >= 0) {
          store_partial(which, own);
        } else {
          merge_into_output(which, own, is_first, is_last);
        }
      }
    }
  }

  /// Whether any slot sees a part of the page that starts at `token`.
  __device__ __forceinline__ bool is_wanted(int token) const {
    return token < end_ && token + kPageTokens > begin_;
  }

 private:
  static constexpr bool kInt8 = kKind == PageKind::bytes;
  static constexpr bool kSharesTokens = kParts > 1 && !kShape.is_wide;
  static constexpr int kEights = 2 * kStepPages;
  static constexpr int kValueDims = kDims / kParts;
  static constexpr int kKeyDims = kSharesTokens ? kDims : kValueDims;
  static constexpr int kTogether = kInt8 ? 4 : 2;   // Fragments in a lane's 16 bytes.
  static constexpr int kLoadDims = 16 * kTogether;  // Of keys.
  static constexpr int kExchangeStart = kShape.stages * kShape.stage_bytes;
  static constexpr int kExchangeBytes = kShape.exchange_bytes;

  /// Sums of 256 dimensions leave no registers for the queries, which then come from the L1 cache.
  static constexpr bool kHoldsQueries = kValueDims <= 128;

  __device__ __forceinline__ static int team() { return kSharesTokens ? 0 : warp_index() / kParts; }
  __device__ __forceinline__ static int part() { return warp_index() % kParts; }
  __device__ __forceinline__ static int first_key_dim() {
    return kSharesTokens ? 0 : part() * kKeyDims;
  }

  __device__ __forceinline__ static int slot(int which) {
    return team() * kTeamSlots + which * 8 + lane_index() / 4;
  }

  /// Those of this lane's two keys, or values, among eight tokens.
  __device__ __forceinline__ static float2 scales(const char* pages, int eight, bool of_values) {
    const char* all = pages + eight / 2 * kPageBytes + 2 * kPageTokens * kDims;
    return reinterpret_cast<const float2*>(
        all)[(of_values ? kPageTokens / 2 : 0) + eight % 2 * 4 + lane_index() % 4];
  }

  __device__ __forceinline__ static uint4 key_words(const char* pages, int eight, int load) {
    const int first = (eight % 2 * kDims + first_key_dim()) / kLoadDims;
    return reinterpret_cast<const uint4*>(
        pages + eight / 2 * kPageBytes)[(first + load) * kWarp + lane_index()];
  }

  __device__ __forceinline__ static uint2 fragment(const uint4& words, int index) {
    if constexpr (kInt8) {
      const uint32_t word = word_of(words, index);
      return {pair_from_bytes(word, 0), pair_from_bytes(word, 1)};
    } else {
      return {word_of(words, 2 * index), word_of(words, 2 * index + 1)};
    }
  }

  __device__ __forceinline__ uint2 query(int which, int sixteen) const {
    if constexpr (kHoldsQueries) {
      return queries_[which][sixteen];
    } else {
      return query_rows_[which][4 * sixteen];
    }
  }

  template <int kCount>
  __device__ __forceinline__ void multiply_keys(const char* pages, int first_eight,
                                                float (&scores)[kCount][4]) const {
    constexpr int kLoads = kKeyDims / kLoadDims;
#pragma unroll(kHoldsQueries ? kLoads : 1)
    for (int load = 0; load < kLoads; ++load) {
      uint4 words[kCount];
#pragma unroll
      for (int eight = 0; eight < kCount; ++eight) {
        words[eight] = key_words(pages, first_eight + eight, load);
      }
#pragma unroll
      for (int i = 0; i < kTogether; ++i) {
        const uint2 upper = query(0, load * kTogether + i);
        const uint2 lower = query(1, load * kTogether + i);
#pragma unroll
        for (int eight = 0; eight < kCount; ++eight) {
          const uint2 keys = fragment(words[eight], i);
          mma(scores[eight], upper.x, lower.x, upper.y, lower.y, keys.x, keys.y);
        }
      }
    }
  }

  /// Scales, caps and masks.
  template <int kCount>
  __device__ __forceinline__ void finish_scores(const char* pages, int token, int first_eight,
                                                float (&scores)[kCount][4]) const {
#pragma unroll
    for (int eight = 0; eight < kCount; ++eight) {
      float2 factors = {args_.scale, args_.scale};
      if constexpr (kInt8) {
        const float2 sizes = scales(pages, first_eight + eight, false);
        const float step = args_.scale * (1 / kInt8Steps);
        factors = {sizes.x * step, sizes.y * step};
      }
#pragma unroll
      for (int i = 0; i < 4; ++i) scores[eight][i] *= i % 2 == 0 ? factors.x : factors.y;
    }
    if (args_.cap != 0) {
#pragma unroll
      for (int i = 0; i < 4 * kCount; ++i) {
        scores[i / 4][i % 4] = args_.cap * tanhf(scores[i / 4][i % 4]);
      }
    }
    const int first = token + 8 * first_eight;
    if (first >= first_seen_[1] && first + 8 * kCount - 1 <= last_seen_[0]) return;
#pragma unroll
    for (int i = 0; i < 4 * kCount; ++i) {
      const int own = first + i / 4 * 8 + lane_index() % 4 * 2 + i % 2;
      const int which = i % 4 / 2;
      if (own < first_seen_[which] || own > last_seen_[which]) scores[i / 4][i % 4] = -INFINITY;
    }
  }

  __device__ __forceinline__ static float4& exchanged(int index) {
    return reinterpret_cast<float4*>(shared_memory() + kExchangeStart +
                                     team() * kExchangeBytes)[index * kWarp + lane_index()];
  }

  template <int kCount>
  __device__ __forceinline__ static void hand_over(int first, const float (&scores)[kCount][4]) {
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      exchanged(first + i) = {scores[i][0], scores[i][1], scores[i][2], scores[i][3]};
    }
  }

  __device__ __forceinline__ void collect_scores() {
#pragma unroll
    for (int eight = 0; eight < kEights; ++eight) {
      float4 sum = exchanged(eight);
#pragma unroll
      for (int other = 1; other < (kSharesTokens ? 1 : kParts); ++other) {
        const float4 more = exchanged(other * kEights + eight);
        sum = {sum.x + more.x, sum.y + more.y, sum.z + more.z, sum.w + more.w};
      }
      scores_[eight][0] = sum.x;
      scores_[eight][1] = sum.y;
      scores_[eight][2] = sum.z;
      scores_[eight][3] = sum.w;
    }
  }

  /// Turns one slot's scores into weights.
  template <int kWhich>
  __device__ __forceinline__ void weigh(const char* pages) {
    Softmax& softmax = chunk_[kWhich];
    float top = softmax.greatest;
#pragma unroll
    for (int i = 0; i < 2 * kEights; ++i) top = fmaxf(top, scores_[i / 2][2 * kWhich + i % 2]);
    top = reduce_lanes<4>(top, Greatest());
    const float fading = quick_exp2(softmax.greatest - top);
    softmax = {top, softmax.total * fading};
#pragma unroll
    for (int i = 0; i < 2 * kEights; ++i) {
      float& score = scores_[i / 2][2 * kWhich + i % 2];
      score = quick_exp2(score - top);
      softmax.total += score;
      if constexpr (kInt8) {
        const float2 sizes = scales(pages, i / 2, true);
        score = score > 0 ? score * (i % 2 == 0 ? sizes.x : sizes.y) : 0;
      }
    }
#pragma unroll
    for (int i = 0; i < kValueDims / 4; ++i) sums_[i / 2][2 * kWhich + i % 2] *= fading;
  }

  /// The bits of a pair of values, from `token` on, that some slot sees. The others may be NaN,
  /// which a weight of zero does not cancel.
  __device__ __forceinline__ uint32_t seen(int token) const {
    const auto is_seen = [&](int each) { return each >= begin_ && each < end_; };
    return (is_seen(token) ? 0xffffU : 0) | (is_seen(token + 1) ? 0xffff0000U : 0);
  }

  /// Calls `visit` with the number and the fragment of each eight of this warp's dimensions.
  template <typename Visit>
  __device__ __forceinline__ static void for_each_value(const char* page, const Visit& visit) {
    constexpr int kFragments = kValueDims / 8;
    const auto* values = reinterpret_cast<const uint4*>(page) +
                         (kDims / 8 + part() * kFragments) / kTogether * kWarp + lane_index();
    if constexpr (kFragments < kTogether) {
      const uint2 words = reinterpret_cast<const uint2*>(values)[part() % 2];
      visit(0, fragment({words.x, words.y, 0, 0}, 0));
      visit(1, fragment({words.x, words.y, 0, 0}, 1));
    } else {
#pragma unroll
      for (int load = 0; load < kFragments / kTogether; ++load) {
        const uint4 words = values[load * kWarp];
#pragma unroll
        for (int i = 0; i < kTogether; ++i) visit(load * kTogether + i, fragment(words, i));
      }
    }
  }

  /// The same from keys. Their product with the identity is exact, and comes out transposed.
  template <typename Visit>
  __device__ __forceinline__ static void for_each_latent(const char* page, const Visit& visit) {
    const auto identity = [](int row, int offset) {
      const int place = row + lane_index() / 4 - lane_index() % 4 * 4 - offset;
      return make_pair(place == 0 ? 1.0F : 0.0F, place == 1 ? 1.0F : 0.0F);
    };
    const uint4 ones = {identity(0, 0), identity(8, 0), identity(0, 2), identity(8, 2)};
#pragma unroll
    for (int sixteen = 0; sixteen < kValueDims / 16; ++sixteen) {
      float turned[2][4] = {};
#pragma unroll
      for (int eight = 0; eight < 2; ++eight) {
        const uint2 keys = fragment(key_words(page, eight, sixteen / 2), sixteen % 2);
        mma(turned[eight], ones.x, ones.y, ones.z, ones.w, keys.x, keys.y);
      }
#pragma unroll
      for (int i = 0; i < 4; i += 2) {
        visit(2 * sixteen + i / 2, uint2{make_pair(turned[0][i], turned[0][i + 1]),
                                         make_pair(turned[1][i], turned[1][i + 1])});
      }
    }
  }

  __device__ __forceinline__ void add_values(const char* page, int first, const float (&early)[4],
                                             const float (&late)[4]) {
    const uint4 weights = {make_pair(early[0], early[1]), make_pair(early[2], early[3]),
                           make_pair(late[0], late[1]), make_pair(late[2], late[3])};
    const int token = first + lane_index() % 4 * 2;
    const uint2 mask = kInt8 ? uint2{~0U, ~0U} : uint2{seen(token), seen(token + 8)};
    const auto add = [&](int eight, const uint2& values) {
      mma(sums_[eight], weights.x, weights.y, weights.z, weights.w, values.x & mask.x,
          values.y & mask.y);
    };
    if constexpr (kKind == PageKind::latent) {
      for_each_latent(page, add);
    } else {
      for_each_value(page, add);
    }
  }

  __device__ __forceinline__ void store_partial(int which, int own) const {
    auto* partial = reinterpret_cast<float2*>(tile_.partial(tile_.chunk(), own));
    float2* sums = partial + part() * kValueDims / 2 + lane_index() % 4;
#pragma unroll
    for (int i = 0; i < kValueDims / 8; ++i) {
      sums[4 * i] = {sums_[i][2 * which], sums_[i][2 * which + 1]};
    }
    if (part() == 0 && lane_index() % 4 == 0) {
      partial[kDims / 2] = {chunk_[which].greatest, chunk_[which].total};
    }
  }

  /// The output holds the sums of the chunks so far, which saves as many registers.
  __device__ __forceinline__ void merge_into_output(int which, int own, bool is_first,
                                                    bool is_last) {
    const Shares shares = merge(merged_[which], chunk_[which]);
    const float factor = is_last ? tile_.reciprocal(merged_[which]) : 1;
    const int first_dim = unhoisted(part() * kValueDims + lane_index() % 4 * 2);
    const int dims = args_.cache.head_dim - first_dim;
    const size_t start = tile_.head(own) * args_.cache.head_dim + first_dim;
    float* output = args_.output + start;
    // All loads come before any store, so that they overlap.
    const int earlier_dims = is_first ? 0 : dims;
#pragma unroll
    for (int i = 0; i < kValueDims / 4; ++i) {
      const int dim = i / 2 * 8 + i % 2;
      float& sum = sums_[i / 2][2 * which + i % 2];
      sum = shares.mix(dim < earlier_dims ? output[dim] : 0, sum) * factor;
    }
#pragma unroll
    for (int i = 0; i < kValueDims / 4; ++i) {
      const int dim = i / 2 * 8 + i % 2;
      if (dim < dims) output[dim] = sums_[i / 2][2 * which + i % 2];
    }
    if (!is_last || args_.gates == nullptr) return;
#pragma unroll 1
    for (int i = 0; i < kValueDims / 4; ++i) {
      const int dim = i / 2 * 8 + i % 2;
      if (dim < dims) output[dim] = tile_.gated(output[dim], start + dim);
    }
  }

  const AttendArgs& args_;
  const TileView& tile_;
  int begin_;
  int end_;
  // A lane has two slots.
  int first_seen_[2] = {};
  int last_seen_[2] = {};
  const uint2* query_rows_[2] = {};
  uint2 queries_[2][kHoldsQueries ? kKeyDims / 16 : 1] = {};
  Softmax chunk_[2];  ///< Until the chunk ends, the total is this lane's part.
  Softmax merged_[2];
  float scores_[kEights][4] = {};  ///< Two of each eight tokens: [eight][2 * slot + token].
  float sums_[kValueDims / 8][4] = {};
};

}  // namespace tokenmill::cuda
