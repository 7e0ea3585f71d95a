#pragma once

#include <chrono>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "server/directory/directory.h"

namespace rdmad::directory {

// Checks the name, the address with its incarnation, and the size of the blob.
absl::Status ValidateMember(const Member& member);

absl::Status ValidateBlob(const std::string& name, const std::string& blob);

absl::Status ValidateLeasePeriod(std::chrono::milliseconds period);

// `later` has one result for each item that passed the checks in `results`, and replaces those.
void MergeResults(std::vector<absl::Status>& results, std::vector<absl::Status> later);

}  // namespace rdmad::directory
