#include "backend/cuda/op_timer.h"

namespace tokenmill::cuda {

void OpTimer::begin(const Profile::Op& op, int command) {
  marks_.push_back({op, command});
}

void OpTimer::before(int command, bool is_end) {
  if (is_end) marks_.push_back({{}, command});
  for (; recorded_ < marks_.size() && marks_[recorded_].command <= command; ++recorded_) {
    if (recorded_ == events_.size()) events_.push_back(gpu_.make_event(true));
    check(cudaEventRecord(events_[recorded_].get(), gpu_.stream()), "timing an op");
  }
}

void OpTimer::collect() {
  for (size_t i = 0; i + 1 < recorded_; ++i) {
    Profile::Op op = marks_[i].op;
    if (op.name.empty()) continue;
    float milliseconds = 0;
    check(cudaEventElapsedTime(&milliseconds, events_[i].get(), events_[i + 1].get()),
          "timing an op");
    op.seconds = milliseconds / 1000.0;
    profile_.add(op);
  }
  marks_.clear();
  recorded_ = 0;
}

}  // namespace tokenmill::cuda
