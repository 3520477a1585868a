#include "model/whisper/cross_attention.h"

namespace tokenmill {

CrossAttention::CrossAttention(const Scope& scope) {
  const int width = scope.config.hidden_size;
  const auto project = [&](const char* module, bool has_bias) {
    return LinearOutput{scope.linear(module, width, width, has_bias), scope.buffer(module, width)};
  };
  query_ = {project("q_proj", true)};
  key_and_value_ = {project("k_proj", false), project("v_proj", true)};
  op_ = {.queries = query_[0].buffer,
         .keys = key_and_value_[0].buffer,
         .values = key_and_value_[1].buffer,
         .rotated_pairs = 0,
         .ahead = kAllAhead};
  output_ = {scope.buffer("attended", width), scope.linear("out_proj", width, width, true),
             "cross-attention output"};
}

void CrossAttention::store(Backend& backend, BufferId encoded, int rows,
                           const CachePlace& place) const {
  backend.linear({"cross-attention key, value", encoded, 0, rows}, key_and_value_);
  backend.rotate_and_store(place.of(op_));
}

Layer::Output CrossAttention::forward(Backend& backend, const Input& input) const {
  backend.linear(input.labelled("cross-attention query"), query_);
  Attention op = input.place.of(op_);
  op.stores = false;
  backend.rotate_and_store(op);
  backend.attend(op, false, output_.buffer);
  return output_;
}

}  // namespace tokenmill
