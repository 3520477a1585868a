#include "base/machine.h"
#include "cli/command.h"
#include "cli/ranks.h"

int main(int argc, char** argv) {
  using namespace tokenmill;
  fit_malloc_to_address_limit();
  const int status = run_program({argv + 1, argv + argc});
  leave_ranks();
  return status;
}
