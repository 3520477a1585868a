#pragma once

#include <filesystem>

#include "model/checkpoint/tensor_layout.h"

namespace tokenmill {

/// What config.json says of an encoder of text.
struct TextEncoderConfig {
  ModelConfig layers;
  TensorLayout layout;
  int token_types = 0;
  /// RoBERTa gives its padding token this position, and counts the others from the next.
  std::optional<int> padding;
  bool norm_bias = true;
  int labels = 0;                ///< Of a classifier.
  bool classifies_mean = false;  ///< Otherwise the first row.
  bool pooler_bias = true;
  Activation pooler_activation = Activation::none;  ///< None stands for tanh.
};

/// Whether a model_type is that of one.
bool is_text_encoder(std::string_view model_type);

TextEncoderConfig read_text_encoder_config(const std::filesystem::path& folder);

}  // namespace tokenmill
