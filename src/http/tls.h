#pragma once

#include <array>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <span>
#include <string_view>

#include "http/options.h"

struct ssl_st;
struct ssl_ctx_st;

namespace tokenmill {

/// What a read or a write on a socket that never blocks came to.
struct Transfer {
  enum class Next : uint8_t { go_on, wait_for_input, wait_for_room, closed };

  size_t bytes = 0;
  Next next = Next::go_on;
};

/// The server's end of one connection. The first reads make the handshake.
class TlsSession {
 public:
  /// A buffer of this size takes a whole record, so that none waits where no poll can see it.
  static constexpr size_t kRecordBytes = 16384;
  /// The first byte that a client sends.
  static constexpr char kHandshakeRecord = 22;

  TlsSession(ssl_ctx_st& context, int socket);

  Transfer read(std::span<char> bytes);
  /// After wait_for_room, the next call must start with the same bytes.
  Transfer write(std::string_view bytes);
  /// Tells the peer that nothing was cut off, if there is room to.
  void shut_down();

 private:
  Transfer outcome(int status, size_t bytes);

  std::unique_ptr<ssl_st, void (*)(ssl_st*)> ssl_;
  bool ended_ = false;
};

/// The server's certificate, and what it asks of clients.
class TlsContext {
 public:
  /// Fails with the file and the cause.
  explicit TlsContext(const TlsOptions& options);

  /// With TlsOptions::refresh, it first looks whether the files have changed.
  TlsSession accept(int socket);

 private:
  using Context = std::unique_ptr<ssl_ctx_st, void (*)(ssl_ctx_st*)>;
  using FileTimes = std::array<std::filesystem::file_time_type, 3>;

  Context load() const;
  FileTimes file_times() const;
  void refresh();

  TlsOptions options_;
  FileTimes loaded_times_;
  Context context_;
};

}  // namespace tokenmill
