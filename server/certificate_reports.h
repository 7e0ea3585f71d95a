// All of a daemon's certificates, as `status`, the metrics and `doctor` show them.
#pragma once

#include <optional>
#include <vector>

#include "common/doctor/gather.h"
#include "server/certificates.h"
#include "server/config/options.h"
#include "server/monitor/monitor.h"
#include "server/rpc/services.h"

namespace rdmad::server {

// The daemon's own comes first.
std::vector<CertificateMonitor> MonitorCertificates(const Options& options);

rpc::CertificateReport ReportCertificates(const std::vector<CertificateMonitor>& monitors);
std::optional<monitor::Certificate> ObserveCertificates(
    const std::vector<CertificateMonitor>& monitors);
std::vector<doctor::Certificate> ExamineCertificates(
    const std::vector<CertificateMonitor>& monitors);

}  // namespace rdmad::server
