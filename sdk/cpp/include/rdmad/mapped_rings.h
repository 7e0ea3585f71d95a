// The C library's rings, with the entries of common/rings/entries.h.
#pragma once

#include <cstdint>
#include <memory>
#include <span>

#include "common/rings/client_rings.h"
#include "rdmad/rings.h"

namespace rdmad {

// One thread at a time. Once the rings are closed, inherited or have failed, nothing more is
// posted; RawEndpoint::Wait says why.
class MappedRings final : public rings::ClientRings {
 public:
  explicit MappedRings(rdmad_rings* handle) : handle_(handle, rdmad_rings_free) {}

  uint32_t send_depth() const noexcept { return rdmad_send_depth(handle()); }
  uint32_t receive_depth() const noexcept { return rdmad_receive_depth(handle()); }
  uint32_t send_room() const noexcept override { return rdmad_send_room(handle()); }
  uint32_t receive_room() const noexcept { return rdmad_receive_room(handle()); }

  bool Post(const rings::SendEntry& entry) noexcept override {
    const auto* send = reinterpret_cast<const rdmad_send*>(&entry);
    return rdmad_post_sends(handle(), send, 1, RDMAD_MORE) == RDMAD_OK;
  }
  bool Post(const rings::ReceiveEntry& entry) noexcept override {
    const auto* receive = reinterpret_cast<const rdmad_receive*>(&entry);
    return rdmad_post_receives(handle(), receive, 1, RDMAD_MORE) == RDMAD_OK;
  }
  void RingDoorbells() override { rdmad_post_sends(handle(), nullptr, 0, 0); }

  size_t Poll(std::span<rings::Completion> completions) override {
    auto* entries = reinterpret_cast<rdmad_completion*>(completions.data());
    const int count = rdmad_poll(handle(), entries, completions.size());
    return count > 0 ? count : 0;
  }
  // Whether Poll would return something.
  bool Ready() noexcept { return rdmad_ready(handle()) > 0; }

  rings::Failure failure() const noexcept {
    return static_cast<rings::Failure>(rdmad_rings_failure(handle()));
  }

  rdmad_rings* handle() const noexcept { return handle_.get(); }

 private:
  std::unique_ptr<rdmad_rings, decltype(&rdmad_rings_free)> handle_;
};

}  // namespace rdmad
