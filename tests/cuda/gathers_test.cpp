#include "backend/accelerator.h"
#include "backend/cuda/self_check/probe.h"
#include "comm/nccl_group.h"
#include "cuda/checks/split_llama.h"
#include "cuda/machine_fixture.h"
#include "model/on_ranks.h"
#include "support/expect_error.h"

namespace tokenmill {
namespace {

TEST_F(CudaMachine, ARanksDecodeStepIsOneGraphAndSendsBackNoLogits) {
  SplitLlama model({.tensor = 2}, 1, 5);
  const auto answer = [&] { collect(*model.engine().submit(test_request(1, 1, 4))); };
  answer();
  const emulator::Machine before = gpu;
  answer();
  EXPECT_EQ(gpu.graph_launches - before.graph_launches, 2U * 4);
  EXPECT_EQ(gpu.bytes_copied_to_host, before.bytes_copied_to_host);
}

// The model of NCCL ends the process if they do not.
TEST_F(CudaMachine, RanksRecordTogetherThoughOnlyOneChangesItsCommands) {
  on_ranks(3, [&](Communicator& channel) {
    const int rank = channel.placement().rank;
    const auto ops = make_backend(on_gpu(Quantization::none, {.index = rank}).backend, pool);
    const BufferId part = ops->allocate_buffer(1, 1);
    NcclGroup link(channel, 0, 3);
    Collectives& collectives = ops->accelerator()->collectives();
    collectives.join({&link, rank, 3, 1});
    collectives.make_room(1);
    const Batch batch = cuda::batch_of_rows(1);
    for (const float changing : {1, 1, 1, 2, 1, 1, 2, 2, 2, 1}) {
      // In any other order, the small one would be lost.
      ops->write(part, std::array{std::array{1e9F, -1e9F, 1.0F}[rank]});
      ops->begin_step(batch);
      for (int i = 0; i < 8; ++i) ops->scale(part, 1, rank == 2 && i == 0 ? changing : 1, 0);
      collectives.sum(ops->accelerator()->address(part), 1, 1);
      EXPECT_EQ(ops->read(part, 1)[0], changing);
    }
    collectives.leave();
  });
  EXPECT_GE(gpu.graph_launches, 3U * 3);
}

TEST_F(CudaMachine, ARankThatFailsEndsTheRequestsAndFreesTheOthers) {
  for (const size_t calls : {3, 40, 70}) {
    SplitLlama model({.tensor = 2}, 3, 1);
    model.answers();
    gpu.failing_call = gpu.calls + calls;
    EXPECT_THROW(model.answers(), Error) << calls;
  }
}

}  // namespace
}  // namespace tokenmill
