#pragma once

#include <dlfcn.h>

#include <string_view>

#include "base/error.h"

namespace tokenmill {

/// A library that only some runs need. It stays open until the process ends.
class SharedLibrary {
 public:
  /// `remedy` ends the message if the library is missing.
  SharedLibrary(const char* file, std::string_view remedy)
      // Global, because Open MPI's plug-ins look for its symbols there.
      : file_(file), handle_(dlopen(file, RTLD_NOW | RTLD_GLOBAL)) {
    if (handle_ == nullptr) fail("{}; {}", dlerror(), remedy);
  }

  /// Converts to whichever pointer it is assigned to.
  struct Symbol {
    void* address;

    template <typename Target>
    operator Target*() const {
      return reinterpret_cast<Target*>(address);
    }
  };

  Symbol operator[](const char* name) const {
    void* address = dlsym(handle_, name);
    if (address == nullptr) fail("{} has no {}", file_, name);
    return {address};
  }

 private:
  const char* file_;
  void* handle_;
};

}  // namespace tokenmill
