#include "backend/cuda/cuda_backend.h"
#include "backend/op_suite.h"

namespace tokenmill {

const std::vector<Subject>& subjects() {
  static const std::vector<Subject> kSubjects = {{
      .name = "cuda",
      .make = [](KvType type,
                 ThreadPool& pool) { return make_cuda_backend({.kv_type = type}, pool); },
      // An input, a scale and a weight are each rounded to 11 bits, by up to 4.9e-4.
      .rounding = 1e-3,
      .mixed_experts = false,
  }};
  return kSubjects;
}

}  // namespace tokenmill
