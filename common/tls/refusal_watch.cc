#include "common/tls/refusal_watch.h"

#include <utility>

#include "absl/strings/str_cat.h"
#include "common/tls/x509.h"

namespace rdmad::tls {
namespace {

thread_local const RefusalWatch::Refused* current_watch = nullptr;

const char* RemedyOfRefusal(int64_t error) {
  switch (error) {
    case X509_V_ERR_CERT_HAS_EXPIRED:
      return "renew it with `rdmactl cert issue`";
    case X509_V_ERR_CERT_NOT_YET_VALID:
      return "check both hosts' clocks";
    case X509_V_ERR_INVALID_PURPOSE:
      return "issue it with the usage clientAuth";
    default:
      return "have this cluster's authority issue it, or add its authority to ca.crt here";
  }
}

// OpenSSL has judged the certificate by the time that it sends its alert.
void OnTlsMessage(int sending, int /*version*/, int type, const void* bytes, size_t size, SSL* ssl,
                  void* watch) {
  if (sending == 0 || type != SSL3_RT_ALERT || size != 2) return;
  const auto& refused = *static_cast<const RefusalWatch::Refused*>(watch);
  if (const int64_t error = SSL_get_verify_result(ssl); error != X509_V_OK) {
    refused(absl::StrCat("its certificate fails verification (",
                         X509_verify_cert_error_string(error), "); ", RemedyOfRefusal(error)));
  } else if (static_cast<const uint8_t*>(bytes)[1] == SSL_AD_CERTIFICATE_REQUIRED) {
    refused("it gave no certificate; issue it one with `rdmactl cert issue`");
  }
}

// OpenSSL calls these two for each connection, which is the one way to reach those that gRPC makes.
void OnNewSsl(void* ssl, void* /*value*/, CRYPTO_EX_DATA* data, int index, long /*number*/,
              void* /*argument*/) {
  if (current_watch == nullptr) return;
  auto watch = std::make_unique<RefusalWatch::Refused>(*current_watch);
  if (CRYPTO_set_ex_data(data, index, watch.get()) != 1) return;
  SSL_set_msg_callback(static_cast<SSL*>(ssl), OnTlsMessage);
  SSL_set_msg_callback_arg(static_cast<SSL*>(ssl), watch.release());
}

void OnFreeSsl(void* /*ssl*/, void* watch, CRYPTO_EX_DATA* /*data*/, int /*index*/, long /*number*/,
               void* /*argument*/) {
  delete static_cast<RefusalWatch::Refused*>(watch);
}

}  // namespace

RefusalWatch::RefusalWatch(Refused refused) : refused_(std::move(refused)) {
  [[maybe_unused]] static const int index =
      SSL_get_ex_new_index(0, nullptr, OnNewSsl, nullptr, OnFreeSsl);
  current_watch = &refused_;
}

RefusalWatch::~RefusalWatch() { current_watch = nullptr; }

}  // namespace rdmad::tls
