#include "server/rc/signal_channel.h"

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"

namespace rdmad::resources {

namespace {

// A signal waits for a directory that is away.
constexpr size_t kMaxUnsent = 256;

// One for each message port, so that a signal wakes no other engine or daemon at that address.
std::string ChannelOf(const std::array<uint8_t, 16>& gid, uint16_t lid, uint32_t qpn) {
  const std::string port =
      lid != 0 ? absl::StrCat("lid-", lid)
               : absl::BytesToHexString({reinterpret_cast<const char*>(gid.data()), gid.size()});
  return absl::StrCat(directory::kSharedPrefix, "rc.", port, "-", absl::Hex(qpn));
}

}  // namespace

std::shared_ptr<void> SignalChannel::Listen(
    const Address& own, std::function<void(const std::optional<RcSignal>&)> listener) {
  if (relay_ == nullptr) return nullptr;
  return relay_->Listen(ChannelOf(own.gid.bytes, own.lid, own.qpn),
                        [listener = std::move(listener)](const directory::RelayMessage& message) {
                          listener(RcSignal::Parse(std::as_bytes(std::span(message.payload))));
                        });
}

void SignalChannel::Send(const transport::Host& to, const RcSignal& signal) {
  if (relay_ == nullptr || unsent_ >= kMaxUnsent) return;
  ++unsent_;
  const directory::RelayMessage message{ChannelOf(to.gid, to.lid, to.qpn),
                                        "rc-signal",
                                        {reinterpret_cast<const char*>(&signal), sizeof signal}};
  senders_.Post([this, relay = relay_, message] {
    // A request is repeated, and fails in the end with the directory as its remedy.
    relay->Send({&message, 1}).IgnoreError();
    --unsent_;
  });
}

}  // namespace rdmad::resources
