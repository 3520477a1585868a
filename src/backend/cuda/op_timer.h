#pragma once

#include <vector>

#include "backend/cuda/gpu.h"
#include "backend/profile.h"

namespace tokenmill::cuda {

/// Times ops on the GPU, with an event between each and the next.
class OpTimer {
 public:
  OpTimer(const Gpu& gpu, Profile& profile) : gpu_(gpu), profile_(profile) {}

  /// The op starts with the command of that number in the next submission.
  void begin(const Profile::Op& op, int command);

  /// Call it before each command, and with their number after the last.
  void before(int command, bool is_end);

  /// Adds the times to the profile. The stream must be idle.
  void collect();

 private:
  struct Mark {
    Profile::Op op;  ///< Without a name, the start of a pause.
    int command;
  };

  const Gpu& gpu_;
  Profile& profile_;
  std::vector<Mark> marks_;
  std::vector<Event> events_;
  size_t recorded_ = 0;
};

}  // namespace tokenmill::cuda
