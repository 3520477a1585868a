#include <fnmatch.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <charconv>
#include <iostream>

#include "base/error.h"
#include "cuda/gpu_check/supervisor.h"
#include "support/model_configs.h"

namespace tokenmill {
namespace {

constexpr std::string_view kUsage =
    R"(usage: gpu-check [OPTION]...      check and time the first GPU
       gpu-check tokenmill ARG...  run the tokenmill that this file carries
       gpu-check --unpack FOLDER   leave both programs in FOLDER/bin

  --json FILE     where results go as they come (default: gpu-check.json)
  --minutes N     stop after so long (default: 9)
  --only PATTERN  only tasks whose names match, as 'kernels/*'; may be repeated
  --no-benchmark  the same as --only 'tests/*'
  --list          name the tasks, and run none
)";

void run_test(const testing::TestInfo& test, const std::string& name) {
  GTEST_FLAG_SET(filter, name);
  const bool passed = RUN_ALL_TESTS() == 0;
  std::string messages;
  for (int i = 0; i < test.result()->total_part_count(); ++i) {
    messages += test.result()->GetTestPartResult(i).message();
  }
  if (!passed) throw Error(messages.substr(0, 2000));
  if (test.result()->Skipped()) throw TaskSkipped{messages};
}

void add_tests(std::vector<GpuTask>& tasks) {
  testing::UnitTest& all = *testing::UnitTest::GetInstance();
  delete all.listeners().Release(all.listeners().default_result_printer());
  for (int suite = 0; suite < all.total_test_suite_count(); ++suite) {
    for (int index = 0; index < all.GetTestSuite(suite)->total_test_count(); ++index) {
      const testing::TestInfo& test = *all.GetTestSuite(suite)->GetTestInfo(index);
      const std::string name = fmt::format("{}.{}", test.test_suite_name(), test.name());
      tasks.push_back(
          {"tests/" + name, [&test, name](const EmitFigures&) { run_test(test, name); }});
    }
  }
}

struct CheckOptions {
  std::string json = "gpu-check.json";
  double minutes = 9;
  std::vector<std::string> patterns;
  bool lists = false;
};

CheckOptions parse_check_options(std::span<char*> args) {
  CheckOptions options;
  for (size_t i = 0; i < args.size(); ++i) {
    const std::string_view flag = args[i];
    const auto value = [&]() -> std::string {
      if (++i == args.size()) fail<UsageError>("{} needs a value", flag);
      return args[i];
    };
    if (flag == "--json") {
      options.json = value();
    } else if (flag == "--minutes") {
      const std::string text = value();
      const char* end = text.data() + text.size();
      const auto [stop, error] = std::from_chars(text.data(), end, options.minutes);
      if (stop != end || error != std::errc() || !(options.minutes > 0 && options.minutes < 1e4)) {
        fail<UsageError>("--minutes must be a number between 0 and 10000, not '{}'", text);
      }
    } else if (flag == "--only" || flag == "--no-benchmark") {
      options.patterns.push_back(flag == "--only" ? value() : "tests/*");
    } else if (flag == "--list") {
      options.lists = true;
    } else {
      fail<UsageError>("unknown option {}", flag);
    }
  }
  return options;
}

int check_gpu(const CheckOptions& options) {
  std::vector<GpuTask> tasks;
  const TimingSizes sizes{.config = llama_8b()};
  add_tests(tasks);
  add_product_timings(sizes, tasks);
  add_sequence_timings(sizes, tasks);
  add_engine_timings(sizes, tasks);
  std::erase_if(tasks, [&](const GpuTask& task) {
    const auto matches = [&](const std::string& pattern) {
      return fnmatch(pattern.c_str(), task.name.c_str(), 0) == 0;
    };
    return !options.patterns.empty() && std::ranges::none_of(options.patterns, matches);
  });
  if (tasks.empty()) fail<UsageError>("--only matches no task; --list names them");
  if (options.lists) {
    for (const GpuTask& task : tasks) std::cout << task.name << '\n';
    return 0;
  }
  tasks.insert(tasks.begin(), card_task());
  const Instant deadline = seconds_after(steady_now(), 60 * options.minutes);
  return supervise(tasks, deadline, options.json, std::cout) == 0 ? 0 : 1;
}

}  // namespace
}  // namespace tokenmill

int main(int argc, char** argv) {
  using namespace tokenmill;
  if (argc == 2 && std::string_view(argv[1]) == "--help") {
    std::cout << kUsage;
    return 0;
  }
  testing::InitGoogleTest();
  try {
    return check_gpu(parse_check_options({argv + 1, argv + argc}));
  } catch (const UsageError& error) {
    std::cerr << "gpu-check: " << error.what() << "\n\n" << kUsage;
    return 2;
  } catch (const std::exception& error) {
    std::cerr << "gpu-check: " << error.what() << '\n';
    return 1;
  }
}
