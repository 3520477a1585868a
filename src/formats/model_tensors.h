#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "formats/model_config.h"

// The tensors that a configuration implies, under the names that every Checkpoint answers to.
namespace tokenmill {

struct TensorSpec {
  enum class Kind : uint8_t {
    vector,
    projection,
    expert,     ///< Stands for one in every expert, whose number takes the place of the name's '*'.
    unrounded,  ///< A small projection on which much depends, such as a router.
    embeddings,
    positions,
    head,
  };

  std::string name;
  int64_t rows;
  int64_t columns;
  Kind kind;
};

/// Their names follow "model.layers.N.".
std::vector<TensorSpec> layer_tensors(const ModelConfig& config, int layer);

/// All of them, with whole names.
std::vector<TensorSpec> model_tensors(const ModelConfig& config);

/// `name` with the expert's number in place of its '*', if it has one.
std::string with_expert_number(std::string_view name, int expert);

}  // namespace tokenmill
