#include "cli/tls_flags.h"

namespace tokenmill {

void add_tls_flags(Flags& flags, TlsOptions& options) {
  const std::string outer = flags.group("TLS");
  flags.add("ssl-certfile", options.certificate,
            "Serve HTTPS with this PEM certificate, followed by its chain");
  flags.add("ssl-keyfile", options.key, "Its private key (default: in the same file)");
  flags.add("enable-ssl-refresh", options.refresh, "Read these files again when they change");
  flags.add("ssl-ca-certs", options.authorities, "Authorities that sign clients' certificates");
  flags.add_choice("ssl-cert-reqs", options.client_certificates,
                   {{"0", ClientCertificates::none},
                    {"1", ClientCertificates::optional},
                    {"2", ClientCertificates::required}},
                   "A client's certificate is not asked for, checked if it is sent, or required");
  flags.add("ssl-ciphers", options.ciphers, "OpenSSL's list of ciphers for TLS 1.2").value("LIST");
  flags.group(outer);
}

}  // namespace tokenmill
