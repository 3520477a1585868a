#include "backend/cuda/blas.h"

#include "backend/cuda/blas_library.h"
#include "base/error.h"
#include "base/log.h"

namespace tokenmill::cuda {
namespace {

/// Calls a function of the library, and fails unless it succeeds.
template <typename Function>
class BlasFunction {
 public:
  explicit BlasFunction(const char* name)
      : name_(name), function_(reinterpret_cast<Function*>(find_blas_function(name))) {}

  template <typename... Args>
  void operator()(Args... args) const {
    if (const cublasStatus_t status = function_(args...); status != CUBLAS_STATUS_SUCCESS) {
      fail("{} failed with status {}; --batch-invariant does without cuBLASLt", name_,
           static_cast<int>(status));
    }
  }

  /// Makes `handle` the argument of one last call.
  template <typename T>
  std::shared_ptr<T> releasing(T* handle) const {
    return {handle, [*this](T* released) {
              if (function_(released) != CUBLAS_STATUS_SUCCESS) log_warning("{} failed", name_);
            }};
  }

 private:
  const char* name_;
  Function* function_;
};

#define BLAS_FUNCTION(name) BlasFunction<decltype(name)>(#name)

/// The library's matrices are column-major, so each of our rows is a column.
BlasOwned<cublasLtMatrixLayout_t> blas_layout(cudaDataType type, int width, int rows) {
  cublasLtMatrixLayout_t made = nullptr;
  BLAS_FUNCTION(cublasLtMatrixLayoutCreate)(&made, type, width, rows, width);
  return BLAS_FUNCTION(cublasLtMatrixLayoutDestroy).releasing(made);
}

}  // namespace

Blas::Blas(const Gpu& gpu) : workspace_(gpu.allocate<char>(kWorkspaceBytes)) {
  cublasLtHandle_t handle = nullptr;
  BLAS_FUNCTION(cublasLtCreate)(&handle);
  handle_ = BLAS_FUNCTION(cublasLtDestroy).releasing(handle);
  cublasLtMatmulPreference_t preference = nullptr;
  BLAS_FUNCTION(cublasLtMatmulPreferenceCreate)(&preference);
  preference_ = BLAS_FUNCTION(cublasLtMatmulPreferenceDestroy).releasing(preference);
  const uint64_t bytes = kWorkspaceBytes;
  BLAS_FUNCTION(cublasLtMatmulPreferenceSetAttribute)
  (preference, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, &bytes, sizeof bytes);
}

void Blas::multiply(const BlasProduct& product, cudaStream_t stream) {
  auto found = plans_.find(product.shape);
  if (found == plans_.end()) found = plans_.emplace(product.shape, plan(product.shape)).first;
  const Plan& chosen = found->second;
  const float alpha = 1;
  const float beta = 0;
  static const auto kMatmul = BLAS_FUNCTION(cublasLtMatmul);
  kMatmul(handle_.get(), chosen.operation.get(), &alpha, product.weights, chosen.weights.get(),
          product.inputs, chosen.inputs.get(), &beta, product.sums, chosen.sums.get(), product.sums,
          chosen.sums.get(), &chosen.algorithm, workspace_.get(), kWorkspaceBytes, stream);
}

// FP8 takes only this form: the first matrix transposed, and sums in fp32.
Blas::Plan Blas::plan(const BlasProduct::Shape& shape) const {
  const bool is_fp8 = shape.is_fp8 != 0;
  const cudaDataType type = is_fp8 ? CUDA_R_8F_E4M3 : CUDA_R_16F;
  cublasLtMatmulDesc_t operation = nullptr;
  BLAS_FUNCTION(cublasLtMatmulDescCreate)(&operation, CUBLAS_COMPUTE_32F, CUDA_R_32F);
  Plan made{BLAS_FUNCTION(cublasLtMatmulDescDestroy).releasing(operation),
            blas_layout(type, shape.inputs, shape.outputs),
            blas_layout(type, shape.inputs, shape.rows),
            blas_layout(is_fp8 ? CUDA_R_16BF : CUDA_R_32F, shape.outputs, shape.rows)};
  const auto set = BLAS_FUNCTION(cublasLtMatmulDescSetAttribute);
  const int32_t transposed = CUBLAS_OP_T;
  set(operation, CUBLASLT_MATMUL_DESC_TRANSA, &transposed, sizeof transposed);
  const int8_t fast = 1;
  if (is_fp8) set(operation, CUBLASLT_MATMUL_DESC_FAST_ACCUM, &fast, sizeof fast);

  cublasLtMatmulHeuristicResult_t best{};
  int found = 0;
  const auto search = BLAS_FUNCTION(cublasLtMatmulAlgoGetHeuristic);
  search(handle_.get(), operation, made.weights.get(), made.inputs.get(), made.sums.get(),
         made.sums.get(), preference_.get(), 1, &best, &found);
  if (found == 0 || best.state != CUBLAS_STATUS_SUCCESS) {
    fail("cuBLASLt has no algorithm for {} rows of a {} by {} matrix; pass --batch-invariant",
         shape.rows, shape.outputs, shape.inputs);
  }
  made.algorithm = best.algo;
  return made;
}

}  // namespace tokenmill::cuda
