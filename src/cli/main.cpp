#include <cstdio>

#include "base/error.h"
#include "cli/command.h"
#include "cli/ranks.h"
#include "comm/launcher.h"

int main(int argc, char** argv) {
  using namespace tokenmill;
  std::vector<std::string> arguments(argv + 1, argv + argc);
  try {
    arguments = attach_to_launcher().value_or(arguments);
  } catch (const Error& error) {
    std::fprintf(stderr, "tokenmill: %s\n", error.what());
    return 1;
  }
  return leave_ranks(run_program(arguments));
}
