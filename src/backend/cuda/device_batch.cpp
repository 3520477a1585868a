#include "backend/cuda/device_batch.h"

namespace tokenmill::cuda {

void DeviceBatch::send(const Batch& batch, Upload& upload) {
  const size_t padded = padded_rows(batch.rows());
  upload.begin(Upload::bytes_for<RowInfo>(padded) + Upload::bytes_for<int32_t>(padded) +
               Upload::bytes_for<BlockId>(batch.blocks.size()));
  const Upload::Array<RowInfo> infos = upload.add<RowInfo>(padded);
  for (size_t row = 0; row < batch.tokens.size(); ++row) infos.host[row].token = batch.tokens[row];
  for (size_t row = 0; row < batch.positions.size(); ++row) {
    infos.host[row].position = batch.positions[row];
    infos.host[row].horizon = batch.horizons.empty() ? batch.positions[row] : batch.horizons[row];
  }
  for (const Batch::Sequence& sequence : batch.sequences) {
    const int length = blocks_for(batch.positions[sequence.first_row] + sequence.row_count);
    for (RowInfo& info : infos.host.subspan(sequence.first_row, sequence.row_count)) {
      info.table = sequence.first_block;
      info.table_length = length;
    }
  }
  host = &batch;
  ++number;
  rows = infos.device;
  logit_rows = upload.add_copy<int32_t>(batch.logit_rows, padded);
  tables = upload.add_copy<BlockId>(batch.blocks);
  upload.send();
}

}  // namespace tokenmill::cuda
