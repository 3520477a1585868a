#pragma once

#include <cstdint>

namespace tokenmill {

class Profile;

enum class Device : uint8_t { cpu, reference, cuda };

/// How keys and values are stored. The reference back end keeps fp32. Loading a model makes one of
/// the others of `automatic`, which to a back end means f16.
enum class KvType : uint8_t { f16, int8, automatic, f32 };

/// Of one head's key or value. An 8-bit one has an fp32 scale.
constexpr int kv_vector_bytes(KvType type, int values) {
  if (type == KvType::int8) return values + 4;
  return values * (type == KvType::f32 ? 4 : 2);
}

struct GpuOptions {
  int index = 0;                    ///< Among the visible GPUs.
  double memory_utilization = 0.9;  ///< The share of its memory that may be in use.
  bool graphs = true;               ///< Replay decode steps as CUDA graphs.
};

struct BackendOptions {
  Device device = Device::cpu;
  KvType kv_type = KvType::automatic;
  Profile* profile = nullptr;  ///< Receives the time of every op, if set.
  GpuOptions gpu;
};

}  // namespace tokenmill
