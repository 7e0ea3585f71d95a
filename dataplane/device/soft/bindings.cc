#include "dataplane/device/soft/bindings.h"

#include <net/if.h>

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "common/base/status.h"

namespace rdmad::device::soft {

absl::StatusOr<Bindings::Binding> Bindings::Bind(const LocalAddress& local) {
  Binding binding{local};
  RDMAD_ASSIGN_OR_RETURN(auto sockets, OpenReceiveSockets(local, group_.channels.size()));
  for (os::Descriptor& socket : sockets) {
    binding.receivers.push_back(
        std::make_shared<ReceiveSocket>(ReceiveSocket{std::move(socket), local.gid}));
  }
  RDMAD_ASSIGN_OR_RETURN(binding.senders, SendSocketPool::Open(local));
  binding.listens = dialler_ != nullptr && dialler_->ListenOn(local).ok();
  return binding;
}

absl::Status Bindings::Follow(GidTable& table) {
  const std::lock_guard lock(mutex_);
  const auto holds = [&](const Binding& binding, const GidEntry& entry) {
    // A link-local socket dies with its interface.
    return binding.local.gid == entry.gid &&
           (!entry.gid.IsLinkLocal() ||
            binding.local.interface_index == if_nametoindex(entry.netdev.c_str()));
  };
  const auto is_gone = [&](const Binding& binding) {
    return std::ranges::none_of(table.entries,
                                [&](const GidEntry& entry) { return holds(binding, entry); });
  };
  for (const Binding& binding : bindings_) {
    if (binding.listens && is_gone(binding)) dialler_->StopListeningOn(binding.local.gid);
  }
  bool changed = std::erase_if(bindings_, is_gone) != 0;

  absl::Status first_problem;
  std::erase_if(table.entries, [&](const GidEntry& entry) {
    if (std::ranges::any_of(bindings_, [&](const Binding& each) { return holds(each, entry); }))
      return false;
    absl::StatusOr<Binding> made =
        Bind({entry.gid, if_nametoindex(entry.netdev.c_str()), table.port_name});
    if (entry.index == 0) first_problem = made.status();
    if (!made.ok()) return true;
    bindings_.insert(entry.index == 0 ? bindings_.begin() : bindings_.end(), *std::move(made));
    changed = true;
    return false;
  });

  for (size_t engine = 0; changed && engine < group_.channels.size(); ++engine) {
    ReceiveSockets sockets;
    for (const Binding& binding : bindings_) sockets.push_back(binding.receivers[engine]);
    group_.channels[engine]->SetSockets(std::move(sockets));
  }
  return first_problem;
}

void Bindings::TakeOver() {
  const std::lock_guard lock(mutex_);
  // Without it, packets still reach their engines, through each other's inboxes.
  for (const Binding& binding : bindings_)
    SteerByQpn(binding.receivers.front()->descriptor, binding.receivers.size()).IgnoreError();
  if (dialler_ != nullptr) dialler_->TakeOver();
}

bool Bindings::listens() {
  const std::lock_guard lock(mutex_);
  return dialler_ != nullptr && std::ranges::all_of(bindings_, &Binding::listens);
}

absl::StatusOr<std::unique_ptr<AddressHandle>> Bindings::CreateAddressHandle(const Route& route) {
  const std::lock_guard lock(mutex_);
  for (const Binding& binding : bindings_) {
    if (binding.local.gid != route.source) continue;
    return std::make_unique<SoftAddressHandle>(route, binding.local,
                                               binding.senders->Acquire(route));
  }
  return absl::UnavailableError(
      absl::StrCat("the port no longer has the address ", ToIpString(route.source), "; try again"));
}

}  // namespace rdmad::device::soft
