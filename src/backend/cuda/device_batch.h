#pragma once

#include "backend/cuda/upload.h"
#include "base/batch.h"

namespace tokenmill::cuda {

/// The step's batch on the GPU. Where its arrays lie depends on the padded number of rows alone.
struct DeviceBatch {
  const Batch* host = nullptr;
  uint64_t number = 0;  ///< Counts steps.
  RowInfo* rows = nullptr;
  const int32_t* logit_rows = nullptr;
  const int32_t* tables = nullptr;

  void send(const Batch& batch, Upload& upload);
};

}  // namespace tokenmill::cuda
