// Teacher forcing, for comparisons with other implementations:
//
//   dump_logits MODEL [reference] [int8] [int4] [kv-int8] [kv-f16] [kv-f32] [dummy]
//               [rows=FILE] [lora=ADAPTER]
//
// Each line of standard input is a sequence of token ids. Standard output gets fp32 logits for
// every position. The longest sequence sets the context, and so chooses LongRoPE's factors.
// An id of -1 takes its embedding from FILE's next row of fp32 values, as an image's tokens do.

#include <algorithm>
#include <cstdio>
#include <fstream>
#include <iostream>
#include <iterator>
#include <sstream>

#include "base/error.h"
#include "base/machine.h"
#include "base/solo_batch.h"
#include "model/adapter/load_adapter.h"
#include "model/load.h"

namespace tokenmill {
namespace {

ModelOptions options_from(std::span<char*> words, std::ifstream& given_rows, std::string& adapter) {
  ModelOptions options;
  for (const std::string_view word : words) {
    if (word == "reference") {
      options.backend.device = Device::reference;
    } else if (word == "dummy") {
      options.random_weights = true;
    } else if (word == "kv-int8" || word == "kv-f16") {
      options.backend.kv_type = word == "kv-int8" ? KvType::int8 : KvType::f16;
    } else if (word == "kv-f32") {
      options.backend.kv_type = KvType::f32;
    } else if (word == "int8" || word == "int4") {
      options.quantization = word == "int8" ? Quantization::int8 : Quantization::int4;
    } else if (word.starts_with("rows=")) {
      given_rows.open(std::string(word.substr(5)), std::ios::binary);
    } else if (word.starts_with("lora=")) {
      adapter = word.substr(5);
    } else {
      fail("unknown option {}", word);
    }
  }
  return options;
}

void dump_sequence(Model& model, SoloBatch& solo, std::span<const TokenId> tokens,
                   std::istream& given_rows, const Adapter* adapter) {
  const size_t width = model.config().hidden_size;
  std::vector<float> values(kMaxLogitRows * width);
  const int length = static_cast<int>(tokens.size());
  for (int first = 0; first < length; first += kMaxLogitRows) {
    const int rows = std::min(kMaxLogitRows, length - first);
    Batch batch = solo.next(tokens.subspan(first, rows), first, rows);
    batch.adapt_last(adapter);
    for (int row = 0; row < rows; ++row) {
      if (batch.tokens[row] >= 0) continue;
      batch.tokens[row] = 0;
      batch.given_rows.push_back({row, 1, &values[row * width]});
      if (!given_rows.read(reinterpret_cast<char*>(&values[row * width]),
                           static_cast<std::streamsize>(width * sizeof(float)))) {
        fail("there are too few given rows");
      }
    }
    model.forward(batch);
    const std::span<float> logits = model.logits(0, rows);
    std::fwrite(logits.data(), sizeof(float), logits.size(), stdout);
  }
}

}  // namespace
}  // namespace tokenmill

int main(int count, char** arguments) try {
  using namespace tokenmill;
  if (count < 2)
    fail("usage: dump_logits MODEL [reference] [int8] [int4] [kv-int8] [kv-f16] [dummy]");
  ThreadPool pool(default_thread_count());
  std::ifstream given_rows;
  std::string adapter_path;
  const auto model =
      load_model(arguments[1],
                 options_from({arguments + 2, arguments + count}, given_rows, adapter_path), pool);
  const std::unique_ptr<Adapter> adapter =
      adapter_path.empty() ? nullptr
                           : read_adapter(adapter_path, arguments[1], model->config(), SIZE_MAX);
  std::vector<std::vector<TokenId>> sequences;
  int context = 1;
  for (std::string line; std::getline(std::cin, line);) {
    std::istringstream ids(line);
    sequences.emplace_back(std::istream_iterator<TokenId>(ids), std::istream_iterator<TokenId>());
    context = std::max(context, static_cast<int>(sequences.back().size()));
  }
  if (model->config().learned_positions && context > model->config().max_positions) {
    fail("a sequence may have {} tokens", model->config().max_positions);
  }
  SoloBatch solo(model->cache_layout(), context, kMaxLogitRows);
  model->reserve({kMaxLogitRows, 1, context, solo.blocks()});
  for (const std::vector<TokenId>& tokens : sequences)
    dump_sequence(*model, solo, tokens, given_rows, adapter.get());
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
