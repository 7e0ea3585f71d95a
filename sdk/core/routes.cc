#include "sdk/core/routes.h"

#include <bit>

namespace rdmad::core {

Route* Routes::FindName(std::string_view name) const {
  if (name.empty()) return nullptr;
  if (last_found_ == nullptr || last_found_->first != name) {
    const auto found = by_name_.find(name);
    if (found == by_name_.end()) return nullptr;
    last_found_ = &*found;
  }
  return last_found_->second.valid() ? last_found_->second.route.get() : nullptr;
}

Route* Routes::FindIncarnation(uint64_t incarnation) const {
  if (datagrams_ || incarnation == 0) return nullptr;
  if (last_incarnation_ == nullptr ||
      last_incarnation_->destination.peer.address.incarnation != incarnation) {
    const auto found =
        by_address_.find(std::bit_cast<AddressKey>(rdmad_address{.incarnation = incarnation}));
    last_incarnation_ = found != by_address_.end() ? found->second.get() : nullptr;
  }
  return last_incarnation_;
}

Route& Routes::ByName(std::string_view name) {
  if (Route* known = FindName(name)) return *known;
  const auto route = std::make_shared<Route>();
  Bind(route->destination.peer.name = name, *route);
  return *route;
}

Route& Routes::ByAddress(const rdmad_address& address) {
  if (Route* known = FindIncarnation(address.incarnation)) return *known;
  // A message endpoint can have several ports, and so is known by its incarnation alone.
  const rdmad_address key =
      datagrams_ ? address : rdmad_address{.incarnation = address.incarnation};
  std::shared_ptr<Route>& route = by_address_[std::bit_cast<AddressKey>(key)];
  if (route == nullptr) {
    route = std::make_shared<Route>();
    route->destination.peer.address = address;
  }
  return *route;
}

void Routes::Reset(Route& route, Backend* backend) {
  if (std::exchange(route.inserted, false) && backend != nullptr) {
    backend->RemovePeer(route.destination.id);
  }
  route.state = Route::State::kUnknown;
  ++route.epoch;
  route.loss = {};
  route.explained = false;
  route.loss_expires = Clock::time_point::max();
}

void Routes::NoteInserted(Route& route, Backend& backend) {
  // Anybody can send to us, so answering must not fill the daemon's vector.
  constexpr size_t kMostInserted = 4096;
  route.inserted = true;
  // One that is busy goes to the back, so a few are tried.
  for (int tries = 0; tries < 4 && inserted_.size() >= kMostInserted; ++tries) {
    const Binding oldest = std::move(inserted_.front());
    inserted_.pop_front();
    if (!oldest.valid()) continue;
    if (oldest.route->idle()) {
      Reset(*oldest.route, &backend);
    } else {
      inserted_.push_back(oldest);
    }
  }
  inserted_.push_back({route.shared_from_this(), route.epoch});
}

void Routes::Trim(Backend& backend) {
  if (by_name_.size() + by_address_.size() < 2 * trim_at_) [[likely]]
    return;
  std::erase_if(by_address_, [&](const auto& each) {
    if (each.second->idle()) Reset(*each.second, &backend);
    return each.second->idle();
  });
  last_found_ = nullptr;
  last_incarnation_ = nullptr;
  std::erase_if(by_name_,
                [](const auto& each) { return !each.second.valid() || each.second.route->idle(); });
  trim_at_ = std::max(kMostKept, by_name_.size() + by_address_.size());
}

void Routes::Clear() {
  for (const auto& [name, binding] : by_name_) Reset(*binding.route, nullptr);
  for (const auto& [key, route] : by_address_) Reset(*route, nullptr);
  last_found_ = nullptr;
  last_incarnation_ = nullptr;
  by_name_.clear();
  by_address_.clear();
  inserted_.clear();
}

}  // namespace rdmad::core
