#include <unistd.h>

#include <csignal>
#include <sstream>

#include "backend/backend.h"
#include "base/error.h"
#include "base/json.h"
#include "cuda/gpu_check/supervisor.h"
#include "cuda/machine_fixture.h"
#include "support/expect_error.h"
#include "support/model_configs.h"
#include "support/temp_dir.h"

namespace tokenmill {
namespace {

class CudaGpuCheck : public CudaMachine {
 protected:
  int run(const std::vector<GpuTask>& tasks, double seconds = 600) {
    return supervise(tasks, seconds_after(steady_now(), seconds), path, printed);
  }

  Json tasks_written() const { return read_json_file(path)["tasks"]; }

  TempDir folder;
  std::filesystem::path path = folder / "gpu-check.json";
  std::ostringstream printed;
};

TEST_F(CudaGpuCheck, ReportsEachKindOfFailureAndGoesOn) {
  const auto use_gpu = [this](const EmitFigures&) {
    make_backend({Device::cuda}, pool)->load_vector(std::vector{1.0F});
  };
  const auto stay_broken = [&](const EmitFigures& emit) {
    gpu.failing_wait = 0;
    use_gpu(emit);
  };
  const auto crash = [](const EmitFigures& emit) {
    emit({"before", {{"us", 3}}});
    std::raise(SIGKILL);
  };
  const auto see_the_crash = [this](const EmitFigures&) {
    if (tasks_written().at(2).at("figures").at(0).at("us") != 3) fail("it is not written yet");
  };
  EXPECT_EQ(run({{"sticky", stay_broken},
                 {"afterwards", use_gpu},
                 {"crash", crash},
                 {"meanwhile", see_the_crash},
                 {"hang", [](const EmitFigures&) { pause(); }, std::chrono::milliseconds(10)},
                 {"skip", [](const EmitFigures&) { throw TaskSkipped{"one GPU"}; }}}),
            3);
  std::string statuses;
  for (const Json& task : tasks_written()) statuses += task["status"].get<std::string>() + " ";
  EXPECT_EQ(statuses, "failed passed failed passed failed skipped ");
  for (const char* text : {"sticky failed: CUDA failed", "crash failed: it crashed", "it hung"}) {
    EXPECT_THAT(printed.str(), testing::HasSubstr(text));
  }
}

TEST_F(CudaGpuCheck, StopsWithoutAGpuOrWhenTheTimeIsUp) {
  gpu.has_driver = false;
  EXPECT_EQ(run({card_task(), card_task()}), 1);
  EXPECT_THAT(printed.str(), testing::HasSubstr("needs an NVIDIA GPU"));
  EXPECT_EQ(run({card_task()}, 0), 0);
  EXPECT_EQ(tasks_written()[0]["status"], "skipped");
}

TEST_F(CudaGpuCheck, EveryTimingRunsAtTinySizes) {
  TimingSizes sizes{tiny_llama(), {2}, 3, 2, 3, 1, 0};
  sizes.config.layers = 1;
  std::vector<GpuTask> tasks = {card_task()};
  add_product_timings(sizes, tasks);
  add_sequence_timings(sizes, tasks);
  add_engine_timings(sizes, tasks);
  EXPECT_EQ(run(tasks), 0) << printed.str();
  for (const Json& task : tasks_written()) {
    EXPECT_FALSE(task.at("figures").empty());
    for (const Json& line : task["figures"]) {
      for (const Json& value : line) EXPECT_FALSE(value.is_null()) << dump_json(line);
    }
  }
  // An H100's data sheet says 3.35 TB/s.
  EXPECT_NEAR(tasks_written()[0]["figures"][0]["gb_per_s"].get<double>(), 3350, 5);
  EXPECT_THAT(printed.str(), testing::HasSubstr("2 streams, decode: attention"));
}

}  // namespace
}  // namespace tokenmill
