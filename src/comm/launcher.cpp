#include "comm/launcher.h"

#include <fcntl.h>
#include <hwloc.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <random>
#include <string_view>

#include "base/error.h"
#include "comm/open_mpi.h"

namespace tokenmill {
namespace {

/// Names the launcher's socket. Each rank connects to it and says whether it is rank 0, which then
/// receives the standard streams and at its end sends its status.
constexpr const char* kSocketVariable = "TOKENMILL_LAUNCHER_SOCKET";
constexpr std::array kStandardStreams = {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO};
constexpr int kCannotExecute = 127;

int launcher_connection = -1;

template <typename Result>
Result checked(Result result) {
  if (result < 0) fail("cannot start the ranks: {}", std::strerror(errno));
  return result;
}

/// In the abstract namespace, so that nothing is left behind.
sockaddr_un launcher_address(std::string_view name) {
  sockaddr_un address{.sun_family = AF_UNIX};
  name.copy(address.sun_path + 1, sizeof(address.sun_path) - 1);
  return address;
}

/// 0 if another user's process is at the other end.
pid_t peer_process(int connection) {
  ucred peer{};
  socklen_t size = sizeof(peer);
  checked(getsockopt(connection, SOL_SOCKET, SO_PEERCRED, &peer, &size));
  return peer.uid == geteuid() ? peer.pid : 0;
}

/// A message with room for the standard streams' descriptors.
struct StreamsMessage {
  char byte = 0;
  iovec body{&byte, 1};
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(kStandardStreams))> control{};
  msghdr header{.msg_iov = &body,
                .msg_iovlen = 1,
                .msg_control = control.data(),
                .msg_controllen = control.size()};
};

void lend_streams(int connection) {
  StreamsMessage message;
  cmsghdr* rights = CMSG_FIRSTHDR(&message.header);
  rights->cmsg_len = CMSG_LEN(sizeof(kStandardStreams));
  rights->cmsg_level = SOL_SOCKET;
  rights->cmsg_type = SCM_RIGHTS;
  std::memcpy(CMSG_DATA(rights), kStandardStreams.data(), sizeof(kStandardStreams));
  checked(sendmsg(connection, &message.header, MSG_NOSIGNAL));
}

void borrow_streams(int connection) {
  StreamsMessage message;
  checked(recvmsg(connection, &message.header, 0));
  const cmsghdr* rights = CMSG_FIRSTHDR(&message.header);
  if (rights == nullptr) fail("the process that started the ranks has ended");
  auto streams = kStandardStreams;
  std::memcpy(streams.data(), CMSG_DATA(rights), sizeof(streams));
  for (const int target : kStandardStreams) {
    checked(dup2(streams[target], target));
    close(streams[target]);
  }
}

/// Whether the ranks divide evenly among several NUMA nodes, all of which this process may use.
bool ranks_fit_numa_nodes(int ranks) {
  hwloc_topology_t topology = nullptr;
  if (hwloc_topology_init(&topology) != 0) return false;
  hwloc_topology_set_components(topology, HWLOC_TOPOLOGY_COMPONENTS_FLAG_BLACKLIST, "x86");
  hwloc_bitmap_t allowed = hwloc_bitmap_alloc_full();
  int nodes = 0;
  if (hwloc_topology_load(topology) == 0 &&
      hwloc_get_cpubind(topology, allowed, HWLOC_CPUBIND_THREAD) == 0 &&
      hwloc_bitmap_isincluded(hwloc_topology_get_allowed_cpuset(topology), allowed) != 0) {
    hwloc_obj_t node = nullptr;
    while ((node = hwloc_get_next_obj_by_type(topology, HWLOC_OBJ_NUMANODE, node)) != nullptr) {
      nodes += hwloc_bitmap_iszero(node->cpuset) == 0 ? 1 : 0;
    }
  }
  hwloc_bitmap_free(allowed);
  hwloc_topology_destroy(topology);
  return nodes > 1 && ranks % nodes == 0;
}

/// The arguments do not go through mpirun, which would read some of them as its own.
std::vector<std::string> mpirun_command(int ranks) {
  const bool numa = ranks_fit_numa_nodes(ranks);
  std::vector<std::string> command = {"mpirun", "--quiet", "--allow-run-as-root",
                                      "--oversubscribe"};
  const auto add = [&](const char* flag, const std::string& value) {
    command.insert(command.end(), {flag, value});
  };
  add("-n", std::to_string(ranks));
  add("--host", fmt::format("localhost:{}", ranks));
  add("--stdin", "none");
  add("--map-by", numa ? "numa" : "slot");
  add("--bind-to", numa ? "numa" : "none");
  command.push_back(std::filesystem::read_symlink("/proc/self/exe"));
  return command;
}

pid_t start_mpirun(std::vector<std::string> command) {
  std::vector<char*> arguments(command.size() + 1);
  for (size_t i = 0; i < command.size(); ++i) arguments[i] = command[i].data();
  const pid_t child = checked(fork());
  if (child != 0) return child;
  setsid();  // Out of reach of the terminal's signals.
  prctl(PR_SET_PDEATHSIG, SIGTERM);
  sigset_t none;
  sigemptyset(&none);
  sigprocmask(SIG_SETMASK, &none, nullptr);
  dup2(open("/dev/null", O_RDONLY | O_CLOEXEC), STDIN_FILENO);
  dup2(STDERR_FILENO, STDOUT_FILENO);
  execvp(arguments[0], arguments.data());
  _exit(kCannotExecute);
}

[[noreturn]] void end_by_signal(int number) {
  sigset_t only;
  sigemptyset(&only);
  sigaddset(&only, number);
  raise(number);
  sigprocmask(SIG_UNBLOCK, &only, nullptr);
  std::_Exit(128 + number);
}

class Launcher {
 public:
  explicit Launcher(int ranks) {
    std::random_device random;
    const std::string name = fmt::format("tokenmill-{:08x}{:08x}", random(), random());
    const sockaddr_un address = launcher_address(name);
    listener_ = checked(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0));
    checked(bind(listener_, reinterpret_cast<const sockaddr*>(&address), sizeof(address)));
    checked(listen(listener_, ranks));
    setenv(kSocketVariable, name.c_str(), 1);
    // Shared memory only: looking for network hardware takes longer than loading a small model.
    setenv("OMPI_MCA_pml", "ob1", 0);
    setenv("OMPI_MCA_btl", "self,vader", 0);

    sigset_t watched;
    sigemptyset(&watched);
    for (const int number :
         {SIGCHLD, SIGCONT, SIGTERM, SIGINT, SIGHUP, SIGQUIT, SIGTSTP, SIGWINCH}) {
      // Under nohup, for one, the job must go on ignoring what this process ignores.
      const bool ignored = std::signal(number, SIG_DFL) == SIG_IGN;
      if (ignored && (number == SIGHUP || number == SIGQUIT || number == SIGTSTP)) {
        std::signal(number, SIG_IGN);
      } else {
        sigaddset(&watched, number);
      }
    }
    sigprocmask(SIG_BLOCK, &watched, nullptr);
    signals_ = checked(signalfd(-1, &watched, SFD_CLOEXEC));
    mpirun_ = start_mpirun(mpirun_command(ranks));
  }

  [[noreturn]] void supervise() {
    while (true) {
      std::array<pollfd, 3> events = {
          {{leader_connection_, POLLIN, 0}, {listener_, POLLIN, 0}, {signals_, POLLIN, 0}}};
      if (poll(events.data(), events.size(), -1) < 0) continue;
      if (events[0].revents != 0) {
        hear_leader();
      } else if (events[1].revents != 0) {
        admit_rank();
      } else {
        take_signal();
      }
    }
  }

 private:
  /// The connection stays open for as long as this process lives.
  void admit_rank() {
    const int connection = checked(accept4(listener_, nullptr, nullptr, SOCK_CLOEXEC));
    const pid_t process = peer_process(connection);
    char leads = 0;
    if (process == 0 || read(connection, &leads, 1) != 1) {
      close(connection);
    } else if (leads != 0) {
      lend_streams(connection);
      leader_ = process;
      leader_connection_ = connection;
    }
  }

  void hear_leader() {
    unsigned char status = 0;
    if (read(leader_connection_, &status, 1) == 1) status_ = status;
    if (!status_ && passed_signal_ != 0) end_by_signal(passed_signal_);
    leader_connection_ = -1;
  }

  void take_signal() {
    signalfd_siginfo signal{};
    checked(read(signals_, &signal, sizeof(signal)));
    const auto number = static_cast<int>(signal.ssi_signo);
    if (number == SIGCHLD) {
      reap();
    } else if (number == SIGTSTP || number == SIGCONT) {
      kill(mpirun_, number);  // It passes these on to every rank.
      if (number == SIGTSTP) raise(SIGSTOP);
    } else if (leader_connection_ >= 0) {
      kill(leader_, number);
      if (number != SIGWINCH) passed_signal_ = number;
    } else if (leader_ == 0 && number != SIGWINCH) {
      end_by_signal(number);
    }
  }

  void reap() {
    int outcome = 0;
    if (waitpid(mpirun_, &outcome, WNOHANG) != mpirun_) return;
    if (status_) std::exit(*status_);
    if (leader_ != 0) fail("a rank ended unexpectedly, and the others with it");
    if (WIFEXITED(outcome) && WEXITSTATUS(outcome) == kCannotExecute) {
      fail("cannot run mpirun; {}", kInstallOpenMpi);
    }
    fail("mpirun could not start the ranks; put it before the command yourself to see why");
  }

  int listener_ = -1;
  int signals_ = -1;
  int leader_connection_ = -1;
  pid_t mpirun_ = 0;
  pid_t leader_ = 0;
  int passed_signal_ = 0;
  std::optional<int> status_;
};

}  // namespace

void launch_ranks(int ranks) {
  Launcher(ranks).supervise();
}

std::optional<std::vector<std::string>> attach_to_launcher() {
  const char* name = std::getenv(kSocketVariable);
  const char* rank = std::getenv("OMPI_COMM_WORLD_RANK");
  if (name == nullptr) return std::nullopt;
  if (rank == nullptr) fail("mpirun is not Open MPI's; {}", kInstallOpenMpi);
  const sockaddr_un address = launcher_address(name);
  const int connection = checked(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0));
  checked(connect(connection, reinterpret_cast<const sockaddr*>(&address), sizeof(address)));
  const pid_t launcher = peer_process(connection);
  const char leads = std::string_view(rank) == "0" ? 1 : 0;
  checked(send(connection, &leads, 1, MSG_NOSIGNAL));
  if (leads != 0) borrow_streams(connection);
  // Nothing more arrives but the end of the connection, whose SIGIO then ends this process.
  checked(fcntl(connection, F_SETOWN, getpid()));
  checked(fcntl(connection, F_SETFL, O_ASYNC));
  launcher_connection = connection;

  std::ifstream file(fmt::format("/proc/{}/cmdline", launcher));
  std::vector<std::string> arguments;
  for (std::string argument; std::getline(file, argument, '\0');) arguments.push_back(argument);
  if (arguments.empty()) fail("the process that started the ranks has ended");
  arguments.erase(arguments.begin());
  return arguments;
}

int hand_status_to_launcher(int status) {
  const auto byte = static_cast<unsigned char>(status);
  // mpirun takes any other status for a crash, and spends two seconds on it.
  return launcher_connection >= 0 && send(launcher_connection, &byte, 1, MSG_NOSIGNAL) == 1
             ? 0
             : status;
}

}  // namespace tokenmill
