#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <string_view>
#include <type_traits>

namespace tokenmill {

/// Where a rank stands among the others.
struct Placement {
  int rank = 0;
  int size = 1;
  int host_rank = 0;  ///< Its number among the ranks of its host.
  int host_size = 1;
  bool with_leader = true;  ///< On rank 0's host.
};

/// One rank's end of a private channel between all ranks. Messages from one rank to another arrive
/// in order, and both sides must know their sizes. One thread at a time may use it.
class Communicator {
 public:
  virtual ~Communicator() = default;

  virtual const Placement& placement() const = 0;

  /// These start a transfer. The memory is in use until wait() returns.
  virtual void send(int to, std::span<const std::byte> bytes) = 0;
  virtual void receive(int from, std::span<std::byte> bytes) = 0;

  /// Ends all the transfers that were started, or throws because the job has failed.
  virtual void wait() = 0;

  /// Fails the whole job: for a rank that cannot do what the others expect of it.
  virtual void abort(std::string_view reason) = 0;

  /// Whether the job has failed. Any thread may ask.
  virtual bool has_failed() const = 0;
};

/// Rank 0's handle on the other ranks.
class Cluster {
 public:
  virtual ~Cluster() = default;

  /// A new channel, whose other ends each get a thread of their own. Thread-safe.
  virtual std::unique_ptr<Communicator> open() = 0;
};

template <typename Value>
  requires std::is_trivially_copyable_v<Value>
void send_value(Communicator& channel, int to, const Value& value) {
  channel.send(to, std::as_bytes(std::span(&value, 1)));
  channel.wait();
}

template <typename Value>
  requires std::is_trivially_copyable_v<Value>
Value receive_value(Communicator& channel, int from) {
  Value value{};
  channel.receive(from, std::as_writable_bytes(std::span(&value, 1)));
  channel.wait();
  return value;
}

}  // namespace tokenmill
