#include "backend/cuda/kv_pages.h"

#include <algorithm>
#include <bit>

#include "base/arithmetic.h"

namespace tokenmill::cuda {
namespace {

static_assert(kPageTokens == kBlockTokens);

constexpr size_t kMostPartialBytes = size_t{128} << 20;

int padded_dims(const AttentionShape& shape, const HeadLayout& layout) {
  if (!shape.is_latent) return std::max<int>(64, std::bit_ceil<unsigned>(layout.head_dim));
  return layout.head_dim <= kLatentPartDims ? kLatentPartDims : kWidestLatent;
}

// Keys take 8 bits only after a Hadamard transform, which values do not pass.
PageFormat page_format(const AttentionShape& shape, const HeadLayout& layout, KvType type) {
  const PageKind kind = type == KvType::int8 ? PageKind::bytes : PageKind::halves;
  return {padded_dims(shape, layout), shape.is_latent ? PageKind::latent : kind};
}

template <typename Size>
size_t most_of_layouts(const AttentionShape& shape, const Size& size) {
  size_t most = 0;
  for (int i = 0; i < shape.layouts(); ++i) most = std::max<size_t>(most, size(shape.layout(i)));
  return most;
}

size_t query_halves(const AttentionShape& shape) {
  return most_of_layouts(
      shape, [&](const HeadLayout& layout) { return layout.heads * padded_dims(shape, layout); });
}

}  // namespace

KvPages::KvPages(const AttentionShape& shape, const Limits& limits, Context& context)
    : shape_(shape),
      context_(context),
      block_bytes_(block_bytes(shape, context.options.kv_type)),
      blocks_(context.gpu.allocate<char>(limits.blocks * block_bytes_)),
      queries_(context.gpu.allocate<uint16_t>(limits.rows * query_halves(shape))) {
  size_t most_floats = 0;
  for (int index = 0; index < shape.layouts(); ++index) {
    const HeadLayout layout = shape.layout(index);
    const size_t floats = size_t{1} * layout.kv_heads * (padded_dims(shape, layout) + 2);
    const size_t slots = size_t{1} * limits.rows * (layout.heads / layout.kv_heads);
    const size_t partials = std::min(kMostPartialBytes / sizeof(float) / floats,
                                     slots * ceil_div(limits.context, kChunkTokens));
    plans_.emplace_back(context, layout, partials);
    most_floats = std::max(most_floats, partials * floats);
  }
  partials_ = context.gpu.allocate<float>(most_floats);
}

size_t KvPages::block_bytes(const AttentionShape& shape, KvType type) {
  return most_of_layouts(shape, [&](const HeadLayout& layout) {
    return size_t{1} * layout.layers * layout.kv_heads * page_format(shape, layout, type).bytes();
  });
}

size_t KvPages::scratch_bytes(const AttentionShape& shape, int rows) {
  return kMostPartialBytes + rows * query_halves(shape) * sizeof(uint16_t);
}

CacheView KvPages::view(const Attention& attention) const {
  const HeadLayout layout = shape_.layout(attention.layout);
  const PageFormat format = page_format(shape_, layout, context_.options.kv_type);
  return {.pages = blocks_.get() + size_t{1} * attention.layer * layout.kv_heads * format.bytes(),
          .block_bytes = block_bytes_,
          .batch = context_.batch.rows,
          .tables = context_.batch.tables,
          .queries = queries_.get(),
          .format = format,
          .group = attention.group,
          .heads = layout.heads,
          .kv_heads = layout.kv_heads,
          .head_dim = layout.head_dim};
}

void KvPages::attend(int layout, AttendArgs args) {
  args.partials = partials_.get();
  plans_[layout].launch(args);
}

}  // namespace tokenmill::cuda
