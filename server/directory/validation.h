#pragma once

#include <chrono>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "server/directory/directory.h"

namespace rdmad::directory {

absl::Status ValidateRelayMessage(const RelayMessage& message);

// For back ends, which also have hidden groups and channels.
absl::Status ValidateStoredGroup(const std::string& group);

absl::Status ValidateOwner(const std::string& owner);

// Checks the key, the owner, the addresses with their incarnation, and the size of the blob.
absl::Status ValidateMember(const Member& member);

absl::Status ValidateBlob(const std::string& name, const std::string& blob);

// What every back end says in these cases.
absl::Status LeaseEnded();
absl::Status NameTaken(const std::string& group, const Member& holder);
absl::Status NoSuchMember(const std::string& group, const std::string& name, bool group_exists);

absl::Status ValidateLeasePeriod(std::chrono::milliseconds period);

// `later` has one result for each item that passed the checks in `results`, and replaces those.
void MergeResults(std::vector<absl::Status>& results, std::vector<absl::Status> later);

}  // namespace rdmad::directory
