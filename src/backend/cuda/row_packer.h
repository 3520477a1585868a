#pragma once

#include <vector>

#include "backend/backend.h"
#include "backend/cuda/kernels/matrix.h"

namespace tokenmill::cuda {

/// The shape and format that a matrix gets on the GPU, with no memory yet.
MatrixView layout_of(const MatrixSource& source);

/// Where an output goes. It is all zeros beforehand.
struct PackedRow {
  uint8_t* codes;
  uint32_t* groups;
  float* scale;
};

/// Converts a matrix's outputs to the GPU's format. Codes are kept, but for those of a
/// floating-point matrix that is asked to be rounded.
class RowPacker {
 public:
  RowPacker(const MatrixSource& source, const MatrixView& layout);

  void pack(int64_t output, const PackedRow& target);

 private:
  struct Group {
    float scale = 0;
    float offset = 0;
  };

  float top_level() const;
  void pack_halves(const PackedRow& target) const;
  void round_to_fp8();
  void read_blocks(int64_t output);
  void read_fp4(int64_t output);
  void read_scaled(int64_t output);
  void pack_codes(const PackedRow& target) const;

  const MatrixSource& source_;
  MatrixView layout_;
  std::vector<float> values_;
  std::vector<uint8_t> codes_;  ///< One for each input, as the format counts them.
  std::vector<Group> groups_;
};

}  // namespace tokenmill::cuda
