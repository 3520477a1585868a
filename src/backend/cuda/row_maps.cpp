#include "backend/cuda/row_maps.h"

#include <algorithm>

#include "base/arithmetic.h"

namespace tokenmill::cuda {
namespace {

MapMode mode_of(RowMap::Mode mode) {
  switch (mode) {
    case RowMap::Mode::assign:
      return MapMode::assign;
    case RowMap::Mode::add:
      return MapMode::add;
    case RowMap::Mode::multiply:
      return MapMode::multiply;
    case RowMap::Mode::scale:
      return MapMode::scale;
    case RowMap::Mode::clamp:
      break;
  }
  return MapMode::clamp;
}

}  // namespace

Runs runs_of(const Buffers& buffers, const Columns& columns) {
  return {buffers.address(columns.buffer) + columns.first, buffers.width(columns.buffer),
          columns.stride};
}

void queue_map(Context& context, const RowMap& map, int rows, std::optional<BufferId> gates) {
  const int values = map.runs * map.width;
  if (rows == 0 || values == 0) return;
  CommandQueue& queue = context.queue;
  const Buffers& buffers = context.buffers;
  const Runs input = runs_of(buffers, map.input);
  const Runs output = runs_of(buffers, map.output);
  if (!map.epsilon) {
    const int threads = std::min(256, round_up(ceil_div(values, kMapValuesAtOnce), kWarp));
    queue.launch(map_values_kernel(),
                 {padded_rows(rows), ceil_div(values, kMapValuesAtOnce * threads), 1, threads},
                 {input, output, queue.count(rows), map.width, map.runs, mode_of(map.mode),
                  map.factor, map.bounds.first, map.bounds.second});
    return;
  }
  const bool weights_each_run = map.weight && buffers.width(*map.weight) > map.width;
  queue.launch(
      map_normed_kernel(),
      {padded_rows(rows), map.runs, 1, row_threads(map.width), kReductionBytes},
      {input, output, buffers.values(map.weight), buffers.values(map.bias),
       gates ? runs_of(buffers, {*gates, map.output.first}).first : nullptr, queue.count(rows),
       weights_each_run ? map.width : 0, map.width, mode_of(map.mode), map.factor, *map.epsilon});
}

}  // namespace tokenmill::cuda
