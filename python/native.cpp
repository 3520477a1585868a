// The Python package's view of the C++ API. Requests and replies cross as JSON.
#include <nanobind/nanobind.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>
#include <unistd.h>

#include <future>
#include <thread>

#include "tokenmill/tokenmill.h"

namespace {

namespace nb = nanobind;

/// How long Ctrl-C may go unnoticed.
constexpr std::chrono::milliseconds kSignalInterval(50);

/// Before 3.14, an exiting Python ends a daemon thread that wants the GIL by unwinding its stack,
/// which aborts the process in C++ frames. Such a thread stays here instead.
void take_gil(PyThreadState* state) {
  try {
    PyEval_RestoreThread(state);
  } catch (...) {
    while (true) pause();
  }
}

/// Calls `wait` without the GIL until it returns true, and runs signal handlers in between.
template <typename Wait>
void wait_interruptibly(const Wait& wait) {
  for (bool ready = wait(std::chrono::milliseconds(0)); !ready;) {
    PyThreadState* state = PyEval_SaveThread();
    ready = wait(kSignalInterval);
    take_gil(state);
    if (PyErr_CheckSignals() != 0) throw nb::python_error();
  }
}

/// A load cannot be stopped, so after Ctrl-C it goes on alone and its result is dropped.
tokenmill::Llm load(const std::string& model, const std::vector<std::string>& flags) {
  std::packaged_task<tokenmill::Llm()> task([=] { return tokenmill::Llm(model, flags); });
  std::future<tokenmill::Llm> loaded = task.get_future();
  std::thread(std::move(task)).detach();
  wait_interruptibly([&](auto time) { return loaded.wait_for(time) == std::future_status::ready; });
  return loaded.get();
}

std::optional<std::string> next_part(tokenmill::Reply& reply) {
  wait_interruptibly([&](auto time) { return reply.wait_for(time); });
  return reply.next();
}

void translate(const std::exception_ptr& failure, void* /*payload*/) {
  try {
    std::rethrow_exception(failure);
  } catch (const tokenmill::InvalidArgument& error) {
    PyErr_SetString(PyExc_ValueError, error.what());
  }
}

}  // namespace

NB_MODULE(_native, module) {
  // A model in a global or a daemon thread may well outlive the interpreter.
  nb::set_leak_warnings(false);
  nb::register_exception_translator(translate);
  module.def("version", tokenmill::version);
  module.def("load", load);
  nb::class_<tokenmill::Reply>(module, "Reply")
      .def("next", next_part)
      .def("cancel", &tokenmill::Reply::cancel);
  nb::class_<tokenmill::Llm>(module, "Model").def("post", &tokenmill::Llm::post);
}
