#include "backend/cuda/command_queue.h"

#include <algorithm>
#include <type_traits>
#include <utility>

#include "base/arithmetic.h"

namespace tokenmill::cuda {
namespace {

constexpr int kDefaultSharedBytes = 48 * 1024;
constexpr int kLeastGraphCommands = 8;
constexpr size_t kMostGraphs = 512;

struct Gather {
  RankLink* link;
  const float* own;
  size_t count;
  float* all;
};

void start_gather(const Gather& op, cudaStream_t stream) {
  op.link->gather(op.own, op.count, op.all, stream);
}

}  // namespace

int padded_rows(int rows) {
  if (rows <= 64) return round_up(rows, 8);
  return round_up(rows, rows <= 256 ? 16 : 32);
}

CommandQueue::CommandQueue(const Gpu& gpu, const BackendOptions& options)
    : gpu_(gpu),
      uses_graphs_(options.gpu.graphs && options.profile == nullptr),
      device_counts_(gpu.allocate<int32_t>(kMaxCounts)) {
  if (options.profile != nullptr) timer_.emplace(gpu, *options.profile);
  counts_.target = device_counts_.get();
}

void CommandQueue::gather(const float* own, size_t count, float* all) {
  call(start_gather, {link_, own, count, all});
  ++gathers_;
}

void CommandQueue::set_link(RankLink* link) {
  gpu_.drain();
  clear();
  graphs_.clear();
  link_ = link;
}

CommandQueue::Header CommandQueue::header_at(size_t word) const {
  static_assert(std::has_unique_object_representations_v<Header>);
  Header header;
  std::memcpy(static_cast<void*>(&header), &words_[word], sizeof header);
  return header;
}

void CommandQueue::push(const Header& header, const void* args) {
  last_ = words_.size();
  words_.resize(*last_ + kHeaderWords + ceil_div(header.argument_bytes, 8));
  std::memcpy(&words_[*last_], &header, sizeof header);
  std::memcpy(&words_[*last_ + kHeaderWords], args, header.argument_bytes);
  ++commands_;
}

void CommandQueue::drop_last() {
  words_.resize(*last_);
  last_.reset();
  --commands_;
}

const int32_t* CommandQueue::count(int value) {
  const int32_t* first = counts_.values;
  auto index = std::find(first, first + used_counts_, value) - first;
  if (index == kMaxCounts) {
    submit();
    used_counts_ = 0;
    index = 0;
  }
  if (index == used_counts_) counts_.values[used_counts_++] = value;
  return counts_.target + index;
}

void CommandQueue::begin_op(std::string_view name, double bytes, double float_ops) {
  if (timer_) timer_->begin({name, decoding_, 0, bytes, 0, float_ops}, commands_);
}

void CommandQueue::submit() {
  if (commands_ == 0) return;
  try {
    cudaStream_t stream = gpu_.stream();
    if (used_counts_ > 0)
      start({counts_kernel().entry, nullptr, {1, 1, 1, kWarp}}, &counts_, stream);
    if (may_replay()) {
      replay(stream);
    } else {
      start_all(stream);
    }
  } catch (...) {
    clear();
    throw;
  }
  clear();
}

void CommandQueue::finish() {
  submit();
  gpu_.synchronize();
  if (timer_) timer_->collect();
}

void CommandQueue::clear() {
  words_.clear();
  commands_ = 0;
  gathers_ = 0;
  last_.reset();
  used_counts_ = 0;
}

void CommandQueue::start(const Header& header, void* args, cudaStream_t stream) {
  if (header.invoke != nullptr) return header.invoke(header.kernel, args, stream);
  const Launch& shape = header.shape;
  if (shape.shared_bytes > kDefaultSharedBytes && !roomy_kernels_.contains(header.kernel)) {
    check(cudaFuncSetAttribute(header.kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                               kMaxSharedBytes),
          "raising a kernel's shared memory");
    roomy_kernels_.insert(header.kernel);
  }
  check(cudaLaunchKernel(header.kernel, dim3(shape.x, shape.y, shape.z), dim3(shape.threads), &args,
                         shape.shared_bytes, stream),
        "launching a kernel");
}

void CommandQueue::start_all(cudaStream_t stream) {
  size_t word = 0;
  for (int command = 0; command < commands_; ++command) {
    if (timer_) timer_->before(command, false);
    const Header header = header_at(word);
    start(header, &words_[word + kHeaderWords], stream);
    word += kHeaderWords + ceil_div(header.argument_bytes, 8);
  }
  if (timer_) timer_->before(commands_, true);
}

// NCCL wants every rank to record a gather or none, and to launch graphs that were recorded
// together. Each rank has commands of its own, so once a step they compare what they are about to
// do.
bool CommandQueue::may_replay() {
  const bool recurs = uses_graphs_ && decoding_ && commands_ >= kLeastGraphCommands;
  if (gathers_ == 0) return recurs;
  if (!decoding_ || std::exchange(has_agreed_, true)) return false;
  ++agreements_;
  const auto found = graphs_.find(words_);
  const uint64_t first_run = found != graphs_.end() ? found->second.agreement : agreements_;
  if (link_->agree(recurs ? first_run << 20 | gathers_ : 0)) return recurs;
  // All forget it, and start afresh when it next comes.
  if (found != graphs_.end()) graphs_.erase(found);
  return false;
}

// The first run is a plain one, which loads kernels and connects ranks outside any capture.
void CommandQueue::replay(cudaStream_t stream) {
  const auto found = graphs_.find(words_);
  if (found == graphs_.end()) {
    if (graphs_.size() == kMostGraphs) {
      gpu_.synchronize();
      graphs_.clear();
    }
    start_all(stream);
    graphs_.emplace(words_, Seen{agreements_});
    return;
  }
  Graph& graph = found->second.graph;
  if (!graph) graph = capture(stream);
  check(cudaGraphLaunch(graph.get(), stream), "launching a graph");
}

CommandQueue::Graph CommandQueue::capture(cudaStream_t stream) {
  check(cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal), "recording a graph");
  Owned<cudaGraph_t, cudaGraphDestroy> recording;
  const auto end_capture = [&] {
    cudaGraph_t graph = nullptr;
    const cudaError_t status = cudaStreamEndCapture(stream, &graph);
    recording.reset(graph);
    return status;
  };
  try {
    start_all(stream);
  } catch (...) {
    warn_unless_success(end_capture());
    throw;
  }
  check(end_capture(), "recording a graph");
  cudaGraphExec_t graph = nullptr;
  check(cudaGraphInstantiateWithFlags(&graph, recording.get(), 0), "preparing a graph");
  return Graph(graph);
}

}  // namespace tokenmill::cuda
