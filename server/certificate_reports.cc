#include "server/certificate_reports.h"

namespace rdmad::server {

std::vector<CertificateMonitor> MonitorCertificates(const Options& options) {
  std::vector<CertificateMonitor> monitors;
  if (options.tls != nullptr) {
    CertificateMonitor::Demands demands{.daemon_role = true};
    if (options.dials_directory) demands.node = options.node;
    monitors.emplace_back(options.tls, demands);
  }
  if (options.etcd_tls != nullptr && options.etcd_tls != options.tls) {
    monitors.emplace_back(options.etcd_tls, CertificateMonitor::Demands());
  }
  for (CertificateMonitor& monitor : monitors) monitor.Poll();
  return monitors;
}

rpc::CertificateReport ReportCertificates(const std::vector<CertificateMonitor>& monitors) {
  if (monitors.empty()) return {};
  absl::Status problem;
  for (const CertificateMonitor& monitor : monitors) problem.Update(monitor.Problem());
  return {FormatExpiry(monitors.front().Expires()), std::string(problem.message())};
}

std::optional<monitor::Certificate> ObserveCertificates(
    const std::vector<CertificateMonitor>& monitors) {
  if (monitors.empty()) return std::nullopt;
  return {{monitors.front().Expires(), ReportCertificates(monitors).problem}};
}

std::vector<doctor::Certificate> ExamineCertificates(
    const std::vector<CertificateMonitor>& monitors) {
  std::vector<doctor::Certificate> found;
  found.reserve(monitors.size());
  for (const CertificateMonitor& monitor : monitors) {
    found.emplace_back(doctor::ReadCertificate(monitor.folder())).problem.Update(monitor.Problem());
  }
  return found;
}

}  // namespace rdmad::server
