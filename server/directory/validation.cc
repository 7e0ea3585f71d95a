#include "server/directory/validation.h"

#include <utility>

#include "absl/strings/str_cat.h"
#include "common/base/status.h"
#include "common/base/text.h"
#include "server/directory/backend.h"
#include "server/directory/viewer.h"

namespace rdmad::directory {

absl::Status ValidateStoredGroup(const std::string& group) {
  if (group.starts_with(kSharedPrefix)) return ValidateName("group name", group.substr(2));
  return ValidateName("group name", group.substr(group.starts_with(kHiddenPrefix) ? 1 : 0));
}

absl::Status ValidateRelayMessage(const RelayMessage& message) {
  RDMAD_RETURN_IF_ERROR(ValidateStoredGroup(message.channel));
  RDMAD_RETURN_IF_ERROR(ValidateName("kind of message", message.kind));
  RDMAD_RETURN_IF_ERROR(ValidateName("node name", message.node));
  if (IsChannel(message.channel) && message.payload.size() <= RelayMessage::kMaxPayloadBytes)
    return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrCat("cannot relay ", message.payload.size(), " bytes to ", Quote(message.channel),
                   "; give a channel, and up to ", RelayMessage::kMaxPayloadBytes));
}

absl::Status ValidateOwner(const std::string& owner) {
  const size_t colon = owner.find(':');
  const std::string kind = owner.substr(0, colon);
  if (colon != std::string::npos && (kind == "uid" || kind == "cert"))
    return ValidateName("owner", owner.substr(colon + 1));
  return absl::InvalidArgumentError(
      absl::StrCat("owner ", Quote(owner), " is neither uid:NUMBER nor cert:NAME"));
}

absl::Status ValidateMember(const Member& member) {
  RDMAD_RETURN_IF_ERROR(ValidateKey(member.name));
  if (!member.owner.empty()) RDMAD_RETURN_IF_ERROR(ValidateOwner(member.owner));
  if (IsPrivate(member.name) && !member.name.ends_with(kOwnerMark + member.owner))
    return ValidateName("member name", member.name);
  RDMAD_RETURN_IF_ERROR(ValidateDestination(member.address));
  if (member.address.incarnation == 0) {
    return absl::InvalidArgumentError(
        absl::StrCat(Quote(member.name), " has no incarnation; give it a random, non-zero one"));
  }
  RDMAD_RETURN_IF_ERROR(ValidatePorts(member.address, member.ports));
  return ValidateBlob(member.name, member.blob);
}

absl::Status ValidateBlob(const std::string& name, const std::string& blob) {
  if (blob.size() <= kMaxBlobBytes) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrCat("the blob of ", Quote(name), " has ", blob.size(),
                                                 " bytes; keep it to ", kMaxBlobBytes,
                                                 ", and send the rest as a message"));
}

absl::Status LeaseEnded() { return absl::NotFoundError("the lease has ended; take a new one"); }

absl::Status NameTaken(const std::string& group, const Member& holder) {
  return absl::AlreadyExistsError(absl::StrCat(
      Quote(NameIn(holder.name)), " is already in group ", Quote(group), ", from node ",
      Quote(holder.node),
      "; choose another name or stop its holder (a killed daemon's names are free when it "
      "restarts or its lease ends)"));
}

absl::Status NoSuchMember(const std::string& group, const std::string& name, bool group_exists) {
  return absl::NotFoundError(
      absl::StrCat("group ", Quote(group), " has no member ", Quote(NameIn(name)),
                   "; start it, or check the name with `rdmactl group ",
                   group_exists ? absl::StrCat("show ", group, "`") : "list`"));
}

absl::Status ValidateLeasePeriod(std::chrono::milliseconds period) {
  if (period >= std::chrono::milliseconds(100) && period <= std::chrono::hours(1)) {
    return absl::OkStatus();
  }
  return absl::InvalidArgumentError(
      absl::StrCat("a lease of ", period.count(), " ms is out of range; give 100 ms to one hour"));
}

void MergeResults(std::vector<absl::Status>& results, std::vector<absl::Status> later) {
  auto next = later.begin();
  for (absl::Status& result : results) {
    if (result.ok()) result = std::move(*next++);
  }
}

}  // namespace rdmad::directory
