#pragma once

#include <map>
#include <span>
#include <string_view>
#include <vector>

#include "quantize/tensors.h"

// Which type each matrix gets.
namespace tokenmill::quantize {

/// A kind of file that --type can name.
struct FileType {
  std::string_view name;
  int number;  ///< For general.file_type.
  DType type;
  bool is_mix;  ///< Some matrices are wider, and calibration may choose which.
};

std::span<const FileType> file_types();

/// Gives each quantizable tensor its type by the file type's fixed rule.
void plan_fixed(const FileType& file_type, const ModelConfig& config,
                std::span<FileTensor> tensors);

/// The types that a mix may give to rows of this width, narrowest first.
std::vector<DType> candidate_types(int columns);

/// Of the quantizable tensors.
size_t plan_bytes(std::span<const FileTensor> tensors);

struct TypeCost {
  DType type;
  double divergence;
};

/// By a matrix's name, the KL divergence that each of its candidate types would add. An expert that
/// no token chose has none.
using TypeCosts = std::map<std::string, std::vector<TypeCost>>;

/// Starts each at its first type, and widens whichever gains most per byte while `budget` lasts.
void plan_within(size_t budget, const TypeCosts& costs, std::span<FileTensor> tensors);

}  // namespace tokenmill::quantize
