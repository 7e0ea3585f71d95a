#pragma once

#include <memory>
#include <optional>
#include <unordered_map>

#include "sdk/core/backend.h"
#include "sdk/core/sweep_timer.h"
#include "sdk/core/token.h"

namespace rdmad::core {

// The memory that an endpoint has shared. Each grant keeps its buffer until the engine has let go
// of it. Every call needs the endpoint's lock.
class Grants {
 public:
  // Set once the engine has answered. If nobody holds it by then, the grant is revoked.
  using Answer = std::shared_ptr<std::optional<std::pair<Error, Token>>>;

  explicit Grants(Monitor& monitor) : sweep_(monitor, [this] { RevokeExpired(); }) {}

  void Attach(Backend& backend) { backend_ = &backend; }
  // The engine has stopped, and all grants with it.
  void Detach(const Error& cause);

  // `peer` is an incarnation, or 0 for anybody. A `lifetime_ms` of 0 has no end.
  Error Share(std::span<std::byte> memory, uint32_t access, uint64_t peer, uint32_t lifetime_ms,
              Answer& answer);
  // Neither waits. One that has gone already is no error.
  void Revoke(const Token& token);
  void RevokeAll();
  // Whether peers may still touch that grant's memory.
  bool Holds(const Token& token) const;
  bool empty() const { return grants_.empty() && sharing_.empty(); }

  // For those of kShare and kRevoke.
  void OnCompletion(const rings::Completion& completion);

 private:
  struct Sharing {
    Buffer memory;
    uint32_t lifetime_ms = 0;
    Answer::weak_type answer;
  };
  struct Grant {
    Buffer memory;
    Token token;
    Clock::time_point expires_at = Clock::time_point::max();
    bool revoking = false;
  };

  void OnShared(const rings::Completion& completion);
  void RevokeExpired();

  Backend* backend_ = nullptr;
  uint64_t last_request_ = 0;
  std::unordered_map<uint64_t, Sharing> sharing_;  // By the request's user data.
  std::unordered_map<uint64_t, Grant> grants_;     // By generation.
  SweepTimer sweep_;
};

}  // namespace rdmad::core
