#include "cli/support/stream_protocol.h"

#include <random>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"

namespace rdmad::cli::stream {
namespace {

constexpr std::string_view kInvitationStart = "rdmactl-stream-1 ";

uint64_t RandomNumber() {
  std::random_device device;
  return std::uniform_int_distribution<uint64_t>()(device);
}

// Removes a number, and the space that ends it, from the start of `text`.
std::optional<uint64_t> TakeField(std::string_view& text) {
  const size_t end = text.substr(0, kMaxPullBytes).find(' ');
  uint64_t number = 0;
  if (end == text.npos || !absl::SimpleAtoi({text.data(), end}, &number)) return std::nullopt;
  text.remove_prefix(end + 1);
  return number;
}

}  // namespace

std::string NewInvitation() {
  return absl::StrCat(std::string(kInvitationStart), RandomNumber(), " ");
}

bool IsInvitation(std::string_view blob) { return blob.starts_with(kInvitationStart); }

Offer Offer::New(uint64_t size) { return {RandomNumber(), size}; }

std::optional<Offer> Offer::Parse(std::string_view invitation, std::string_view text) {
  if (invitation.empty() || !text.starts_with(invitation)) return std::nullopt;
  text.remove_prefix(invitation.size());
  const std::optional<uint64_t> secret = TakeField(text);
  const std::optional<uint64_t> size = TakeField(text);
  if (!secret || !size) return std::nullopt;
  return Offer{*secret, *size};
}

std::string Offer::Text(std::string_view invitation) const {
  return absl::StrCat(std::string(invitation), secret, " ", size, " ");
}

std::string Offer::Pull(uint64_t written) const { return absl::StrCat(secret, " ", written, " "); }

std::optional<uint64_t> Offer::ParsePull(std::string_view text) const {
  return TakeField(text) == secret ? TakeField(text) : std::nullopt;
}

}  // namespace rdmad::cli::stream
