#include <fmt/core.h>

#include <algorithm>
#include <ctime>

#include "api/fields.h"
#include "base/json.h"
#include "cli/chat/printable.h"
#include "cli/command.h"
#include "engine/sizing.h"
#include "http/options.h"
#include "settings/names.h"
#include "tools/bench/client.h"
#include "tools/bench/options.h"

namespace tokenmill {
namespace {

std::string describe_expiry(const std::string& time) {
  constexpr double kYear = 365 * 86'400.0;
  std::tm parts{};
  if (strptime(time.c_str(), "%Y-%m-%dT%H:%M:%S", &parts) == nullptr) return printable_text(time);
  const double seconds = std::max(0.0, std::difftime(timegm(&parts), std::time(nullptr)));
  if (seconds > kYear) return "never";
  if (seconds < 90) return fmt::format("in {:.0f} s", seconds);
  return seconds < 5400 ? fmt::format("in {:.0f} min", seconds / 60)
                        : fmt::format("in {:.0f} h", seconds / 3600);
}

class PsCommand final : public Command {
 public:
  void declare(Flags& flags) override {
    flags_ = &flags;
    flags.add("host", server_.host, "The server's address").value("ADDRESS");
    flags.add("port", server_.port, "The server's port").range(1, 65535);
    flags.add("url", url_, "In place of those two, such as https://example.com").value("URL");
    flags.add("api-key", keys_, "The first is sent; TOKENMILL_API_KEY goes only to loopback")
        .secret()
        .value("KEY");
    flags.add("json", json_, "Print the list as JSON");
  }

  void run() override {
    const Json reply = parse_json(ask_server(), "the server's reply");
    const std::span<const Json> models = Fields(reply, "the server's reply").array("models");
    if (json_) return fmt::print("{}\n", dump_json(Json::array_t(models.begin(), models.end())));
    size_t width = 4;
    for (const Json& model : models) width = std::max(width, model.value("name", "").size());
    constexpr std::string_view kRow = "{:<{}}  {:>10}  {:>7}  {:<6}  {}\n";
    fmt::print(kRow, "NAME", width, "MEMORY", "CONTEXT", "DEVICE", "UNLOADS");
    for (const Json& model : models) {
      fmt::print(kRow, printable_text(model.value("name", "")), width,
                 describe_bytes(model.value("size", size_t{0})), model.value("context_length", 0),
                 model.value("size_vram", size_t{0}) > 0 ? "cuda" : "cpu",
                 describe_expiry(model.value("expires_at", "")));
    }
  }

 private:
  std::string base_url() const {
    if (!url_.empty()) {
      std::string url = url_.substr(0, url_.find_last_not_of('/') + 1);
      if (url.ends_with("/v1")) url.resize(url.size() - 3);
      return url.find("://") == std::string::npos ? "http://" + url : url;
    }
    // The settings of `serve` may name all addresses.
    const std::string& host = server_.host;
    if (host == "0.0.0.0" || host == "::") return fmt::format("http://localhost:{}", server_.port);
    const bool is_v6 = host.find(':') != std::string::npos;
    return fmt::format("http://{}:{}", is_v6 ? '[' + host + ']' : host, server_.port);
  }

  std::string ask_server() const {
    constexpr int kTimeoutSeconds = 30;
    const std::string url = base_url();
    const bool is_own_key = flags_->find("api-key")->origin == variable_name("api-key");
    const bool sends_key = !keys_.empty() && (!is_own_key || is_loopback_url(url));
    LoadClient::Page page =
        LoadClient(sends_key ? keys_[0] : "", kTimeoutSeconds).get(url + "/api/ps");
    if (!page.error.empty()) {
      fail("no server answers at {} ({}); 'tokenmill serve' starts one", url, page.error);
    }
    if (page.status == 401) fail("the server at {} needs one of its keys, as --api-key", url);
    if (page.status != 200) fail("the server at {} answered with status {}", url, page.status);
    return std::move(page.body);
  }

  Flags* flags_ = nullptr;
  HttpOptions server_;
  std::string url_;
  std::vector<std::string> keys_;
  bool json_ = false;
};

const Registration<PsCommand> kPs("ps", "List the models that a server has loaded");

}  // namespace
}  // namespace tokenmill
