#include <cublasLt.h>

#include <bit>
#include <cmath>
#include <cstring>
#include <map>
#include <string_view>
#include <vector>

#include "backend/cuda/blas_library.h"
#include "formats/half.h"
#include "machine.h"

// D = alpha * op(A) * B on column-major matrices, with the limits that NVIDIA's manual gives for
// cublasLtMatmul(). As there, the order of the sums depends on the size.
inline namespace emulated_cuda {

struct EmulatedBlas {};

struct EmulatedPreference {
  uint64_t workspace_bytes = 0;
};

struct EmulatedOperation {
  int32_t transposes_a = CUBLAS_OP_N;
  int8_t fast_accumulation = 0;
};

struct EmulatedLayout {
  cudaDataType type;
  size_t rows;
  size_t columns;
  size_t leading;

  size_t value_bytes() const { return type == CUDA_R_32F ? 4 : type == CUDA_R_8F_E4M3 ? 1 : 2; }
  bool operator==(const EmulatedLayout&) const = default;
};

namespace {

namespace emulator = tokenmill::emulator;

template <typename T>
cublasStatus_t create(T** target, const T& value) {
  if (emulator::next_call_fails()) return CUBLAS_STATUS_EXECUTION_FAILED;
  *target = new T(value);
  return CUBLAS_STATUS_SUCCESS;
}

template <typename T>
cublasStatus_t discard(T* object) {
  delete object;
  return CUBLAS_STATUS_SUCCESS;
}

template <typename T>
cublasStatus_t set_attribute(T& attribute, const void* value, size_t bytes) {
  if (emulator::next_call_fails() || bytes != sizeof attribute) return CUBLAS_STATUS_INVALID_VALUE;
  std::memcpy(&attribute, value, bytes);
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t validate(const EmulatedOperation& operation, const EmulatedLayout& a,
                        const EmulatedLayout& b, const EmulatedLayout& c, const EmulatedLayout& d) {
  if (emulator::next_call_fails()) return CUBLAS_STATUS_EXECUTION_FAILED;
  const bool transposed = operation.transposes_a == CUBLAS_OP_T;
  if ((transposed ? a.rows : a.columns) != b.rows || (transposed ? a.columns : a.rows) != d.rows ||
      b.columns != d.columns || c != d) {
    return CUBLAS_STATUS_INVALID_VALUE;
  }
  bool supported = a.type == b.type && d.type != CUDA_R_8F_E4M3;
  if (a.type == CUDA_R_8F_E4M3) {
    supported = supported && emulator::machine().capability >= 89 && transposed;
    for (const EmulatedLayout* each : {&a, &b, &d}) {
      supported = supported && (each->rows | each->leading) * each->value_bytes() % 16 == 0;
    }
  } else {
    supported =
        supported && operation.fast_accumulation == 0 && (d.type == a.type || d.type == CUDA_R_32F);
  }
  return supported ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_NOT_SUPPORTED;
}

float load(const void* values, cudaDataType type, size_t index) {
  if (type == CUDA_R_16F)
    return tokenmill::half_to_float(static_cast<const uint16_t*>(values)[index]);
  const int code = static_cast<const uint8_t*>(values)[index];
  const int exponent = code >> 3 & 15;
  const float digits = static_cast<float>((code & 7) + (exponent == 0 ? 0 : 8));
  const float size = digits * static_cast<float>(1 << (exponent == 0 ? 1 : exponent)) / 1024;
  return (code & 127) == 127 ? NAN : code < 128 ? size : -size;
}

void store(void* values, cudaDataType type, size_t index, float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  if (type == CUDA_R_32F) {
    static_cast<float*>(values)[index] = value;
  } else {
    static_cast<uint16_t*>(values)[index] =
        std::isnan(value) ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
  }
}

struct Operand {
  const void* values;
  EmulatedLayout layout;
};

void multiply(const Operand& a, bool transposed, const Operand& b, void* d,
              const EmulatedLayout& d_layout, float alpha, size_t parts) {
  const size_t height = d_layout.rows;
  const size_t depth = b.layout.rows;
  std::vector<float> left(depth * height);
  for (size_t i = 0; i < height; ++i) {
    for (size_t k = 0; k < depth; ++k) {
      const size_t index = transposed ? i * a.layout.leading + k : k * a.layout.leading + i;
      left[k * height + i] = load(a.values, a.layout.type, index);
    }
  }
  std::vector<float> sums;
  for (size_t j = 0; j < d_layout.columns; ++j) {
    sums.assign(height, 0);
    for (size_t part = 0; part < parts; ++part) {
      for (size_t k = part; k < depth; k += parts) {
        const float right = load(b.values, b.layout.type, j * b.layout.leading + k);
        for (size_t i = 0; i < height; ++i) sums[i] += left[k * height + i] * right;
      }
    }
    for (size_t i = 0; i < height; ++i) {
      store(d, d_layout.type, j * d_layout.leading + i, alpha * sums[i]);
    }
  }
}

/// The heuristic assumes 256 bytes of alignment unless it is told otherwise.
bool is_usable(const void* memory, size_t bytes) {
  return reinterpret_cast<uintptr_t>(memory) % 256 == 0 &&
         emulator::is_device_memory(memory, bytes);
}

bool is_usable(const void* memory, const EmulatedLayout& layout) {
  return is_usable(memory, layout.leading * layout.columns * layout.value_bytes());
}

}  // namespace

cublasStatus_t cublasLtCreate(cublasLtHandle_t* handle) {
  return create(handle, {});
}

cublasStatus_t cublasLtDestroy(cublasLtHandle_t handle) {
  return discard(handle);
}

cublasStatus_t cublasLtMatmulPreferenceCreate(cublasLtMatmulPreference_t* preference) {
  return create(preference, {});
}

cublasStatus_t cublasLtMatmulPreferenceDestroy(cublasLtMatmulPreference_t preference) {
  return discard(preference);
}

cublasStatus_t cublasLtMatmulPreferenceSetAttribute(
    cublasLtMatmulPreference_t preference, cublasLtMatmulPreferenceAttributes_t /*attribute*/,
    const void* value, size_t bytes) {
  return set_attribute(preference->workspace_bytes, value, bytes);
}

cublasStatus_t cublasLtMatmulDescCreate(cublasLtMatmulDesc_t* operation,
                                        cublasComputeType_t /*compute_type*/,
                                        cudaDataType scale_type) {
  return scale_type == CUDA_R_32F ? create(operation, {}) : CUBLAS_STATUS_NOT_SUPPORTED;
}

cublasStatus_t cublasLtMatmulDescDestroy(cublasLtMatmulDesc_t operation) {
  return discard(operation);
}

cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t operation,
                                              cublasLtMatmulDescAttributes_t attribute,
                                              const void* value, size_t bytes) {
  return attribute == CUBLASLT_MATMUL_DESC_TRANSA
             ? set_attribute(operation->transposes_a, value, bytes)
             : set_attribute(operation->fast_accumulation, value, bytes);
}

cublasStatus_t cublasLtMatrixLayoutCreate(cublasLtMatrixLayout_t* layout, cudaDataType type,
                                          uint64_t rows, uint64_t columns, int64_t leading) {
  if (leading < static_cast<int64_t>(rows)) return CUBLAS_STATUS_INVALID_VALUE;
  return create(layout, {type, rows, columns, static_cast<size_t>(leading)});
}

cublasStatus_t cublasLtMatrixLayoutDestroy(cublasLtMatrixLayout_t layout) {
  return discard(layout);
}

cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t /*handle*/,
                                              cublasLtMatmulDesc_t operation,
                                              cublasLtMatrixLayout_t a, cublasLtMatrixLayout_t b,
                                              cublasLtMatrixLayout_t c, cublasLtMatrixLayout_t d,
                                              cublasLtMatmulPreference_t preference, int /*wanted*/,
                                              cublasLtMatmulHeuristicResult_t* results,
                                              int* found) {
  const cublasStatus_t status = validate(*operation, *a, *b, *c, *d);
  *found = status == CUBLAS_STATUS_SUCCESS ? 1 : 0;
  *results = {{d->columns <= 8 ? 2U : 1U, preference->workspace_bytes}, status};
  return status;
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t /*handle*/, cublasLtMatmulDesc_t operation,
                              const void* alpha, const void* a, cublasLtMatrixLayout_t a_layout,
                              const void* b, cublasLtMatrixLayout_t b_layout, const void* beta,
                              const void* c, cublasLtMatrixLayout_t c_layout, void* d,
                              cublasLtMatrixLayout_t d_layout,
                              const cublasLtMatmulAlgo_t* algorithm, void* workspace,
                              size_t workspace_bytes, cudaStream_t stream) {
  const cublasStatus_t status = validate(*operation, *a_layout, *b_layout, *c_layout, *d_layout);
  if (status != CUBLAS_STATUS_SUCCESS) return status;
  if (!is_usable(a, *a_layout) || !is_usable(b, *b_layout) || !is_usable(c, *c_layout) ||
      !is_usable(d, *d_layout) || !is_usable(workspace, workspace_bytes) ||
      workspace_bytes < algorithm->workspace_bytes) {
    return CUBLAS_STATUS_INVALID_VALUE;
  }
  // What the back end has no use for is not modelled.
  if (*static_cast<const float*>(beta) != 0 || d_layout->type == CUDA_R_16F ||
      (a_layout->type != CUDA_R_16F && a_layout->type != CUDA_R_8F_E4M3)) {
    return CUBLAS_STATUS_NOT_SUPPORTED;
  }
  ++emulator::machine().blas_products;
  emulator::enqueue(
      stream, [left = Operand{a, *a_layout}, right = Operand{b, *b_layout}, d, layout = *d_layout,
               transposed = operation->transposes_a == CUBLAS_OP_T,
               factor = *static_cast<const float*>(alpha), parts = algorithm->parts] {
        multiply(left, transposed, right, d, layout, factor, parts);
      });
  return CUBLAS_STATUS_SUCCESS;
}

}  // namespace emulated_cuda

void* tokenmill::cuda::find_blas_function(const char* name) {
#define ENTRY(function) {#function, reinterpret_cast<void*>(function)}
  static const std::map<std::string_view, void*> kFunctions = {
      ENTRY(cublasLtCreate),
      ENTRY(cublasLtDestroy),
      ENTRY(cublasLtMatmulPreferenceCreate),
      ENTRY(cublasLtMatmulPreferenceDestroy),
      ENTRY(cublasLtMatmulPreferenceSetAttribute),
      ENTRY(cublasLtMatmulDescCreate),
      ENTRY(cublasLtMatmulDescDestroy),
      ENTRY(cublasLtMatmulDescSetAttribute),
      ENTRY(cublasLtMatrixLayoutCreate),
      ENTRY(cublasLtMatrixLayoutDestroy),
      ENTRY(cublasLtMatmulAlgoGetHeuristic),
      ENTRY(cublasLtMatmul),
  };
#undef ENTRY
  return kFunctions.at(name);
}
