#include "http/server.h"

#include <malloc.h>

#include <csignal>
#include <cstdlib>
#include <future>

#include "base/log.h"
#include "http/listener.h"
#include "http/router.h"

namespace tokenmill {
namespace {

/// Keeps a log that nobody reads from stopping the server.
struct QueuedLog {
  QueuedLog() { queue_log(); }
  QueuedLog(const QueuedLog&) = delete;
  QueuedLog& operator=(const QueuedLog&) = delete;
  ~QueuedLog() { flush_log(); }
};

/// Left alone, glibc raises these after one large request, and each thread's heap then keeps 64
/// MiB.
void fix_allocator_thresholds() {
  mallopt(M_MMAP_THRESHOLD, 1 << 20);
  mallopt(M_TRIM_THRESHOLD, 4 << 20);
}

}  // namespace

void run_server(const ServerOptions& options) {
  std::signal(SIGPIPE, SIG_IGN);  // Losing the log's reader must not end the server.
  fix_allocator_thresholds();
  const QueuedLog log;
  HttpServer server(options.http);
  const std::string url = server.url();
  std::promise<void> outcome;
  std::future<void> loaded = outcome.get_future();
  Router router(options);

  log_info("listening on {}", url);
  if (options.access.api_keys.empty() && !server.is_on_loopback()) {
    log_warning("anyone who can reach this address can use the server; set --api-key");
  }
  router.loader().post([&] {
    try {
      router.service().load();
      log_info("ready at {0}/v1; chat at {0}/", url);
      outcome.set_value();
    } catch (const std::exception&) {
      outcome.set_exception(std::current_exception());
      server.post_stop();
    }
  });
  server.run(router);

  if (loaded.wait_for(std::chrono::seconds(0)) == std::future_status::ready) loaded.get();
  log_info("stopped");
  // A load cannot be interrupted, and may take minutes. It leaves no file half written.
  if (router.busy()) {
    flush_log();
    std::_Exit(0);
  }
}

}  // namespace tokenmill
