#include "backend/cpu/extensions.h"

#include <gtest/gtest.h>

#include <cmath>

namespace tokenmill::cpu {
namespace {

/// The portable products, with one sum of a type's replaced.
template <DType Spoilt, bool WithNan>
ProductKernels spoilt_product(DType type) {
  ProductKernels kernels = kPortableKernels.product(type);
  if (type != Spoilt) return kernels;
  kernels.multiply = [](PanelSet panels, const std::byte* prepared, int rows, float* sums) {
    kPortableKernels.product(Spoilt).multiply(panels, prepared, rows, sums);
    sums[rows * kPanelOutputs - 1] = WithNan ? NAN : 0;
  };
  return kernels;
}

TEST(Extensions, AreUsedOnlyIfTheirProductsAreRight) {
  const auto checked = [](ProductKernels (*product)(DType)) {
    return checked_extension(kPortableKernels, {"tested", product});
  };
  EXPECT_STREQ(checked(kPortableKernels.product).value().name, "tested");
  EXPECT_FALSE(checked(spoilt_product<DType::bf16, false>));
  EXPECT_FALSE(checked(spoilt_product<DType::rotated_int8, true>));
  EXPECT_FALSE(checked(spoilt_product<DType::rotated_int4, false>));
}

}  // namespace
}  // namespace tokenmill::cpu
