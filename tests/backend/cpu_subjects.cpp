#include "backend/cpu/cpu_backend.h"
#include "backend/cpu/extensions.h"
#include "backend/op_suite.h"

namespace tokenmill {
namespace {

/// Every instruction set that this processor runs, or the emulated ones of an emulating build.
std::vector<Subject> cpu_subjects() {
#ifdef TOKENMILL_EMULATED
  const cpu::Kernels& base = cpu::kAvx512VnniKernels;
  static const cpu::Kernels kBFloat = checked_extension(base, cpu::kAvx512Bf16Kernels).value();
  static const cpu::Kernels kAmx = checked_extension(base, cpu::kAmxKernels).value();
  const std::vector<const cpu::Kernels*> tables = {&cpu::kAvxVnniKernels, &base, &kBFloat, &kAmx};
#else
  const std::vector<const cpu::Kernels*> tables = cpu::supported_kernels();
#endif
  std::vector<Subject> all;
  for (const cpu::Kernels* kernels : tables) {
    std::string name = kernels->name;
    std::ranges::replace(name, '-', '_');
    all.push_back({name, [kernels](KvType type, ThreadPool& pool) {
                     return make_cpu_backend(*kernels, {.kv_type = type}, pool);
                   }});
    all.back().rotated_types = true;
    all.back().low_bit_types = true;
    if (name == "avx512_bf16") all.back().bf16_error = 0x1p-8;
  }
  return all;
}

}  // namespace

const std::vector<Subject>& subjects() {
  static const std::vector<Subject> kSubjects = cpu_subjects();
  return kSubjects;
}

}  // namespace tokenmill
