// Matrices as a back end holds them, for comparisons with other libraries:
//
//   dump_weights MODEL cpu|reference
//
// Each line of standard input is a tensor's name, rows and columns. Standard output gets its fp32
// values.

#include <cstdio>
#include <iostream>
#include <numeric>

#include "backend/backend.h"
#include "base/error.h"
#include "model/checkpoint/checkpoint.h"

namespace tokenmill {
namespace {

void dump_matrix(const Tensor& tensor, Device device, ThreadPool& pool) {
  const auto rows = static_cast<int>(tensor.rows);
  const std::unique_ptr<Backend> backend = make_backend({.device = device}, pool);
  const MatrixSource source{tensor, tensor.type};
  backend->load_matrices(std::span(&source, 1), {});
  const BufferId output = backend->allocate_buffer(rows, static_cast<int>(tensor.columns));
  Batch batch;
  batch.tokens.resize(rows);
  std::iota(batch.tokens.begin(), batch.tokens.end(), 0);
  backend->begin_step(batch);
  backend->embed(MatrixId{0}, output);
  const std::span<float> values = backend->read(output, rows);
  std::fwrite(values.data(), sizeof(float), values.size(), stdout);
}

}  // namespace
}  // namespace tokenmill

int main(int count, char** arguments) try {
  using namespace tokenmill;
  if (count != 3) fail("usage: dump_weights MODEL cpu|reference");
  const Device device = std::string_view(arguments[2]) == "cpu" ? Device::cpu : Device::reference;
  ThreadPool pool(1);
  const std::unique_ptr<Checkpoint> checkpoint = open_checkpoint(arguments[1]);
  std::string name;
  for (int64_t rows = 0, columns = 0; std::cin >> name >> rows >> columns;) {
    dump_matrix(checkpoint->tensor(name, rows, columns), device, pool);
  }
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
