#include "http/tls.h"

#include <openssl/err.h>
#include <openssl/ssl.h>
#include <openssl/x509.h>

#include <cstring>
#include <new>
#include <utility>

#include "base/error.h"
#include "base/log.h"

namespace tokenmill {
namespace {

/// OpenSSL's first error is the one nearest to the cause.
std::string tls_failure() {
  const unsigned long error = ERR_get_error();
  ERR_clear_error();
  if (ERR_SYSTEM_ERROR(error)) return std::strerror(ERR_GET_REASON(error));
  const char* reason = ERR_reason_error_string(error);
  return reason != nullptr ? reason : "unknown error";
}

/// Left alone, OpenSSL would wait at the terminal for a passphrase.
int refuse_passphrase(char* /*buffer*/, int /*size*/, int /*writing*/, void* asked) {
  *static_cast<bool*>(asked) = true;
  return -1;
}

void use_certificate(SSL_CTX& context, const TlsOptions& options) {
  const std::string certificate = options.certificate->string();
  if (SSL_CTX_use_certificate_chain_file(&context, certificate.c_str()) != 1) {
    fail("--ssl-certfile: cannot read a PEM certificate from '{}': {}", certificate, tls_failure());
  }
  const std::string key = options.key.value_or(certificate).string();
  bool encrypted = false;
  SSL_CTX_set_default_passwd_cb(&context, refuse_passphrase);
  SSL_CTX_set_default_passwd_cb_userdata(&context, &encrypted);
  const bool read = SSL_CTX_use_PrivateKey_file(&context, key.c_str(), SSL_FILETYPE_PEM) == 1;
  SSL_CTX_set_default_passwd_cb_userdata(&context, nullptr);
  SSL_CTX_set_default_passwd_cb(&context, nullptr);
  if (encrypted) {
    fail("--ssl-keyfile: '{}' has a passphrase; 'openssl pkey' writes it without", key);
  }
  if (!read && ERR_GET_REASON(ERR_peek_error()) != X509_R_KEY_VALUES_MISMATCH) {
    fail("--ssl-keyfile: cannot read a PEM key from '{}': {}", key, tls_failure());
  }
  if (!read || SSL_CTX_check_private_key(&context) != 1) {
    fail("--ssl-keyfile: '{}' is not the key of the first certificate in '{}'", key, certificate);
  }
}

void check_clients(SSL_CTX& context, const TlsOptions& options) {
  if (options.authorities &&
      SSL_CTX_load_verify_file(&context, options.authorities->c_str()) != 1) {
    fail("--ssl-ca-certs: cannot read PEM certificates from '{}': {}",
         options.authorities->string(), tls_failure());
  }
  if (options.client_certificates == ClientCertificates::none) return;
  const bool required = options.client_certificates == ClientCertificates::required;
  SSL_CTX_set_verify(&context, SSL_VERIFY_PEER | (required ? SSL_VERIFY_FAIL_IF_NO_PEER_CERT : 0),
                     nullptr);
  // Without a name for the server's sessions, a client that resumes one is refused.
  constexpr std::array<unsigned char, 1> kSessionContext = {1};
  SSL_CTX_set_session_id_context(&context, kSessionContext.data(), kSessionContext.size());
}

}  // namespace

TlsSession::TlsSession(SSL_CTX& context, int socket) : ssl_(SSL_new(&context), SSL_free) {
  if (!ssl_ || SSL_set_fd(ssl_.get(), socket) != 1) throw std::bad_alloc();
  SSL_set_accept_state(ssl_.get());
}

Transfer TlsSession::read(std::span<char> bytes) {
  size_t count = 0;
  ERR_clear_error();
  const int status = SSL_read_ex(ssl_.get(), bytes.data(), bytes.size(), &count);
  return outcome(status, count);
}

Transfer TlsSession::write(std::string_view bytes) {
  if (ended_) return {.next = Transfer::Next::closed};
  size_t count = 0;
  ERR_clear_error();
  const int status = SSL_write_ex(ssl_.get(), bytes.data(), bytes.size(), &count);
  return outcome(status, count);
}

void TlsSession::shut_down() {
  if (!std::exchange(ended_, true) && SSL_is_init_finished(ssl_.get()) == 1) {
    SSL_shutdown(ssl_.get());
  }
}

Transfer TlsSession::outcome(int status, size_t bytes) {
  switch (SSL_get_error(ssl_.get(), status)) {
    case SSL_ERROR_NONE:
      return {bytes};
    case SSL_ERROR_WANT_READ:
      return {.next = Transfer::Next::wait_for_input};
    case SSL_ERROR_WANT_WRITE:
      return {.next = Transfer::Next::wait_for_room};
    case SSL_ERROR_ZERO_RETURN:
      return {.next = Transfer::Next::closed};
    default:
      if (ERR_peek_error() != 0) {
        log_line(LogLevel::debug, "a TLS connection failed: " + tls_failure());
      }
      ended_ = true;
      return {.next = Transfer::Next::closed};
  }
}

TlsContext::TlsContext(const TlsOptions& options)
    : options_(options), loaded_times_(file_times()), context_(load()) {
  if (options.authorities && options.client_certificates == ClientCertificates::none) {
    log_warning("clients need no certificate; --ssl-cert-reqs 2 requires one from --ssl-ca-certs");
  }
}

TlsSession TlsContext::accept(int socket) {
  if (options_.refresh) refresh();
  return {*context_, socket};
}

TlsContext::Context TlsContext::load() const {
  if (!options_.certificate) fail<UsageError>("the other --ssl- flags need --ssl-certfile");
  if (options_.client_certificates != ClientCertificates::none && !options_.authorities) {
    fail<UsageError>("--ssl-cert-reqs needs --ssl-ca-certs, to check clients against");
  }
  ERR_clear_error();
  Context context(SSL_CTX_new(TLS_server_method()), SSL_CTX_free);
  if (!context) fail("cannot start TLS: {}", tls_failure());
  SSL_CTX_set_min_proto_version(context.get(), TLS1_2_VERSION);
  SSL_CTX_set_options(context.get(), SSL_OP_NO_RENEGOTIATION | SSL_OP_IGNORE_UNEXPECTED_EOF);
  SSL_CTX_set_mode(context.get(), SSL_MODE_ENABLE_PARTIAL_WRITE |
                                      SSL_MODE_ACCEPT_MOVING_WRITE_BUFFER |
                                      SSL_MODE_RELEASE_BUFFERS);
  // Otherwise one read would go on for as long as a client sends records that hold no data.
  SSL_CTX_clear_mode(context.get(), SSL_MODE_AUTO_RETRY);
  // Clients resume with tickets, which cost the server no memory.
  SSL_CTX_set_session_cache_mode(context.get(), SSL_SESS_CACHE_OFF);
  if (options_.ciphers && SSL_CTX_set_cipher_list(context.get(), options_.ciphers->c_str()) != 1) {
    fail("--ssl-ciphers: {}", tls_failure());
  }
  use_certificate(*context, options_);
  check_clients(*context, options_);
  return context;
}

TlsContext::FileTimes TlsContext::file_times() const {
  const auto time_of = [](const std::optional<std::filesystem::path>& file) {
    std::error_code missing;
    return std::filesystem::last_write_time(file.value_or(""), missing);
  };
  return {time_of(options_.certificate), time_of(options_.key), time_of(options_.authorities)};
}

// A renewal replaces one file after the other, so a failure may only mean that it is half done.
void TlsContext::refresh() {
  const FileTimes times = file_times();
  if (std::exchange(loaded_times_, times) == times) return;
  try {
    context_ = load();
    log_info("reloaded the TLS certificate");
  } catch (const Error& error) {
    log_warning("the TLS certificate stays as it was: {}", error.what());
  }
}

}  // namespace tokenmill
