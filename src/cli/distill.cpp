#include "cli/distill.h"

#include <unistd.h>

#include "base/error.h"

namespace tokenmill {

void run_distill(const std::vector<std::string>& arguments) {
  constexpr const char* kAdvice =
      "distill needs the Python package with its training extra, tokenmill[train], in the python3 "
      "on your PATH";
  // -P keeps the current folder, which may hold a model's code, off the import path.
  std::vector<std::string> words = {"python3", "-P", "-c",
                                    fmt::format(R"(
import importlib.util, runpy, sys
if importlib.util.find_spec("tokenmill") is None:
    sys.exit("tokenmill: {}")
runpy.run_module("tokenmill.distill", run_name="__main__")
)",
                                                kAdvice)};
  words.insert(words.end(), arguments.begin(), arguments.end());
  std::vector<char*> pointers(words.size() + 1);
  for (size_t i = 0; i < words.size(); ++i) pointers[i] = words[i].data();
  execvp(pointers[0], pointers.data());
  fail("{}", kAdvice);
}

}  // namespace tokenmill
