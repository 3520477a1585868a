#include "cuda/gpu_check/supervisor.h"

#include <poll.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <csignal>
#include <cstdio>
#include <cstring>
#include <map>
#include <optional>
#include <utility>

#include "base/error.h"
#include "base/json.h"
#include "base/output_file.h"

namespace tokenmill {
namespace {

Json task_outcome(std::string_view status, std::string_view message) {
  return {{"status", status}, {"message", message}};
}

/// Sends a line of JSON for each line of figures, and one with a status at each task's end.
[[noreturn]] void work_on(std::span<const GpuTask> tasks, int pipe) {
  const auto send = [pipe](const Json& message) {
    dprintf(pipe, "%s\n", dump_json(message).c_str());
  };
  for (const GpuTask& task : tasks) {
    try {
      task.run([&](const Figures& figures) {
        Json line = {{"case", figures.label}};
        for (const auto& [name, value] : figures.values) line[name] = value;
        send(line);
      });
      send({{"status", "passed"}});
    } catch (const TaskSkipped& skipped) {
      send(task_outcome("skipped", skipped.reason));
    } catch (const std::exception& error) {
      send(task_outcome("failed", error.what()));
      break;
    }
  }
  _exit(0);
}

class TaskWorker {
 public:
  explicit TaskWorker(std::span<const GpuTask> tasks) {
    std::array<int, 2> ends{};
    if (pipe(ends.data()) != 0) fail("cannot make a pipe: {}", std::strerror(errno));
    child_ = fork();
    if (child_ < 0) fail("cannot start a process: {}", std::strerror(errno));
    if (child_ == 0) {
      prctl(PR_SET_PDEATHSIG, SIGKILL);
      work_on(tasks, ends[1]);
    }
    close(ends[1]);
    pipe_ = ends[0];
  }
  TaskWorker(const TaskWorker&) = delete;
  TaskWorker& operator=(const TaskWorker&) = delete;

  ~TaskWorker() {
    if (child_ > 0) end();
    close(pipe_);
  }

  /// Its next line, or a failure if it has died. Empty if `limit` passes first.
  std::optional<Json> next(Instant limit) {
    while (pending_.find('\n') == std::string::npos) {
      pollfd ready{pipe_, POLLIN, 0};
      const double left = std::max(0.0, seconds_between(steady_now(), limit));
      if (poll(&ready, 1, static_cast<int>(1000 * left) + 1) == 0) return std::nullopt;
      std::array<char, 4096> bytes{};
      const ssize_t count = read(pipe_, bytes.data(), bytes.size());
      if (count <= 0) return task_outcome("failed", end());
      pending_.append(bytes.data(), count);
    }
    const std::string line = pending_.substr(0, pending_.find('\n') + 1);
    pending_.erase(0, line.size());
    return parse_json(line, "a task's result");
  }

 private:
  std::string end() {
    int status = 0;
    kill(child_, SIGKILL);
    waitpid(std::exchange(child_, 0), &status, 0);
    if (WIFSIGNALED(status)) return fmt::format("it crashed: {}", strsignal(WTERMSIG(status)));
    return fmt::format("it exited with status {}", WEXITSTATUS(status));
  }

  pid_t child_ = 0;
  int pipe_ = -1;
  std::string pending_;
};

class TaskReport {
 public:
  TaskReport(std::filesystem::path path, std::ostream& out) : path_(std::move(path)), out_(out) {}

  void begin(const std::string& name) {
    tasks_.push_back({{"name", name}, {"status", "running"}});
    started_ = steady_now();
    save();
  }

  void add_figures(const Json& line) {
    Json& table = tasks_.back()["figures"];
    if (table.empty()) {
      out_ << '\n' << name() << '\n';
      print_columns(line, "", [](const std::string& key, const Json&) { return key; });
    }
    print_columns(line, line["case"].get<std::string>(), [](const std::string&, const Json& value) {
      return value.is_number() ? fmt::format("{:.1f}", value.get<double>()) : "-";
    });
    table.push_back(line);
    save();
  }

  void end(const Json& outcome) {
    tasks_.back().update(outcome);
    tasks_.back()["seconds"] = seconds_between(started_, steady_now());
    const auto status = outcome["status"].get<std::string>();
    ++counts_[status];
    if (status == "failed") failures_ += fmt::format("FAILED {}\n", name());
    if (status != "passed") {
      out_ << fmt::format("{} {}: {}\n", name(), status, outcome["message"].get<std::string>());
    }
    save();
  }

  int finish() {
    out_ << fmt::format("\n{}{} passed, {} failed and {} were skipped; {} has it all.\n", failures_,
                        counts_["passed"], counts_["failed"], counts_["skipped"], path_.string());
    return counts_["failed"];
  }

 private:
  std::string name() const { return tasks_.back()["name"].get<std::string>(); }

  template <typename Text>
  void print_columns(const Json& line, const std::string& label, const Text& text) {
    out_ << fmt::format("  {:<44}", label);
    for (const auto& item : line.items()) {
      if (item.key() == "case") continue;
      out_ << fmt::format("  {:>{}}", text(item.key(), item.value()),
                          std::max<size_t>(item.key().size(), 9));
    }
    out_ << '\n';
  }

  /// Also before every fork, which would copy what is not flushed.
  void save() {
    out_.flush();
    OutputFile file(path_);
    file.write(dump_json({{"version", TOKENMILL_VERSION}, {"tasks", tasks_}}) + "\n");
    file.commit();
  }

  std::filesystem::path path_;
  std::ostream& out_;
  Json tasks_ = Json::array();
  Instant started_;
  std::map<std::string, int> counts_;
  std::string failures_;
};

Json follow_task(const GpuTask& task, TaskWorker& worker, Instant deadline, TaskReport& report) {
  while (const auto line = worker.next(std::min(deadline, steady_now() + task.patience))) {
    if (line->contains("status")) return *line;
    report.add_figures(*line);
  }
  if (steady_now() >= deadline) return task_outcome("skipped", "the time was up before it ended");
  return task_outcome("failed", fmt::format("it hung for {} s", task.patience.count() / 1000.0));
}

}  // namespace

int supervise(std::span<const GpuTask> tasks, Instant deadline, const std::filesystem::path& json,
              std::ostream& out) {
  TaskReport report(json, out);
  std::optional<TaskWorker> worker;
  for (size_t i = 0; i < tasks.size(); ++i) {
    report.begin(tasks[i].name);
    if (steady_now() >= deadline) {
      report.end(task_outcome("skipped", "the time was up"));
      continue;
    }
    if (!worker) worker.emplace(tasks.subspan(i));
    const Json outcome = follow_task(tasks[i], *worker, deadline, report);
    report.end(outcome);
    if (outcome["status"] != "failed") continue;
    worker.reset();
    if (tasks[i].is_required) break;
  }
  return report.finish();
}

}  // namespace tokenmill
