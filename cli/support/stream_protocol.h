// What `rdmactl send` and `recv` say to each other to move a stream.
//
// 1. The receiver publishes an invitation as its member's blob. No other program gets a stream.
// 2. The sender calls it with an offer. Offers wait their turn among the other messages.
// 3. The receiver pulls: it calls the sender, whose answers are the pieces. An empty one ends them.
// 4. The receiver answers the offer: with nothing if it has written all, or else with kDeclined.
//
// Each side always has a call open, and so hears of the other's death.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace rdmad::cli::stream {

inline constexpr size_t kPieceBytes = 1 << 20;
inline constexpr uint32_t kPullsInFlight = 4;
// Of each ring. It leaves room for the messages with which a call checks on its peer.
inline constexpr uint32_t kDepth = 2 * kPullsInFlight;
inline constexpr uint32_t kMaxPullBytes = 64;
inline constexpr std::string_view kDeclined = "declined";

// It has a random part, which an offer repeats, so that no other payload passes for an offer.
std::string NewInvitation();
bool IsInvitation(std::string_view blob);

struct Offer {
  static Offer New(uint64_t size);
  static std::optional<Offer> Parse(std::string_view invitation, std::string_view text);
  std::string Text(std::string_view invitation) const;

  std::string Pull(uint64_t written) const;
  // How much the receiver has written, if `text` is a pull for this offer.
  std::optional<uint64_t> ParsePull(std::string_view text) const;

  uint64_t secret = 0;  // Pulls repeat it, so that nobody else can take a piece.
  uint64_t size = 0;    // 0 if unknown. It is only for display, since a file can grow.
};

}  // namespace rdmad::cli::stream
