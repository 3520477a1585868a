#include "backend/backend.h"

#include "backend/cpu/cpu_backend.h"
#include "backend/cpu/instruction_sets.h"
#include "backend/reference/reference_backend.h"
#include "base/error.h"

namespace tokenmill {

int Backend::state_blocks(const AttentionShape& shape) const {
  if (shape.delta_layers > 0) fail("this back end has no recurrent state");
  return 0;
}

ExpertsId Backend::group_experts(const ExpertSet& /*experts*/) {
  fail("this back end has no experts");
}

void Backend::add_positions(MatrixId /*table*/, BufferId /*output*/) {
  fail("this back end has no learned positions");
}

void Backend::scale(BufferId /*id*/, int /*rows*/, float /*factor*/, float /*softcap*/) {
  fail("this back end cannot scale rows");
}

void Backend::add(const LinearInput& /*input*/, float /*factor*/, BufferId /*output*/) {
  fail("this back end cannot add rows");
}

void Backend::mix_experts(const LinearInput& /*input*/, const Linear& /*router*/,
                          ExpertsId /*experts*/, BufferId /*output*/) {
  fail("this back end has no experts");
}

void Backend::delta_rule(const DeltaRule& /*layer*/, BufferId /*output*/) {
  fail("this back end has no delta rule");
}

std::unique_ptr<Backend> make_backend(const BackendOptions& options, ThreadPool& pool) {
  if (options.device == Device::reference) return make_reference_backend();
  return make_cpu_backend(cpu::chosen_kernels(), options, pool);
}

}  // namespace tokenmill
