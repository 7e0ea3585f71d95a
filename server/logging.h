#pragma once

#include <string>

namespace rdmad::server {

// Logs to standard error: with times, or, if that is the journal, with the levels that it reads.
void StartLogging();

// Says why the daemon exits.
void ReportFailure(const std::string& message);

}  // namespace rdmad::server
