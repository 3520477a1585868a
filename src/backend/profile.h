#pragma once

#include <algorithm>
#include <chrono>
#include <string_view>
#include <vector>

namespace tokenmill {

/// Where the time of steps went, by op. Read and clear it only while the engine is idle.
class Profile {
 public:
  struct Op {
    std::string_view name;
    bool decode = false;  ///< Whether every sequence of the step had one row.
    double seconds = 0;
    double bytes = 0;  ///< Weights and KV that had to be read.
    double integer_ops = 0;
    double float_ops = 0;
  };

  /// Adds its own lifetime to an op. Does nothing without a profile.
  class Scope {
   public:
    Scope(Profile* profile, std::string_view name, bool decode)
        : op_(profile != nullptr ? &profile->find(name, decode) : nullptr) {
      if (op_ != nullptr) start_ = std::chrono::steady_clock::now();
    }
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;
    ~Scope() {
      if (op_ == nullptr) return;
      op_->seconds +=
          std::chrono::duration<double>(std::chrono::steady_clock::now() - start_).count();
    }

    void count(double bytes, double ops, bool integer) {
      if (op_ == nullptr) return;
      op_->bytes += bytes;
      (integer ? op_->integer_ops : op_->float_ops) += ops;
    }

   private:
    Op* op_;
    std::chrono::steady_clock::time_point start_;
  };

  /// For an op that was timed elsewhere.
  void add(const Op& op) {
    Op& total = find(op.name, op.decode);
    total.seconds += op.seconds;
    total.bytes += op.bytes;
    total.integer_ops += op.integer_ops;
    total.float_ops += op.float_ops;
  }

  const std::vector<Op>& ops() const { return ops_; }
  void clear() { ops_.clear(); }

 private:
  Op& find(std::string_view name, bool decode) {
    const auto found = std::find_if(ops_.begin(), ops_.end(), [&](const Op& op) {
      return op.decode == decode && op.name == name;
    });
    return found != ops_.end() ? *found : ops_.emplace_back(Op{name, decode});
  }

  std::vector<Op> ops_;
};

}  // namespace tokenmill
