// A suspect is a set of probes: some links, one path or all, and the full size or both. Starting
// from all probes, the search moves to the suspect within that best separates loss from no loss,
// until the loss inside is even. That one is named, its probes are set aside, and it starts again.
#include "server/fabric/localize.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <compare>
#include <optional>

#include "absl/container/flat_hash_map.h"

namespace rdmad::fabric {
namespace {

// After this many, the rest is put down to the fabric as a whole.
constexpr size_t kMaxSearches = 64;
// Even loss looks uneven by this much, in log-likelihood, about once in 100,000 searches.
constexpr double kMargin = 11;

struct Suspect {
  PathKey path = 0;  // 0 for all.
  bool full_size_only = false;
  Scope scope = Scope::kEverywhere;
  uint32_t port = 0;
  uint32_t peer = 0;

  // NOLINTNEXTLINE(modernize-use-nullptr): it mistakes the comparison with 0 for a pointer.
  friend auto operator<=>(const Suspect&, const Suspect&) = default;
  template <typename Hash>
  friend Hash AbslHashValue(Hash hash, const Suspect& s) {
    return Hash::combine(std::move(hash), s.path, s.full_size_only, s.scope, s.port, s.peer);
  }

  bool HasLink(uint32_t from, uint32_t to) const {
    switch (scope) {
      case Scope::kLink:
        return from == port && to == peer;
      case Scope::kPair:
        return std::min(from, to) == port && std::max(from, to) == peer;
      case Scope::kInto:
        return to == port;
      case Scope::kOutOf:
        return from == port;
      case Scope::kPort:
        return from == port || to == port;
      case Scope::kEverywhere:
        break;
    }
    return true;
  }

  bool Contains(const Suspect& other) const {
    if ((path != 0 && path != other.path) || (full_size_only && !other.full_size_only)) {
      return false;
    }
    if (scope == Scope::kEverywhere) return true;
    if (other.scope == Scope::kLink) return HasLink(other.port, other.peer);
    if (other.scope == Scope::kPair) {
      return HasLink(other.port, other.peer) && HasLink(other.peer, other.port);
    }
    return other.scope != Scope::kEverywhere && other.port == port &&
           (scope == other.scope || scope == Scope::kPort);
  }
};

struct Share {
  int64_t sent = 0;
  int64_t lost = 0;

  // At the rate of loss that fits it best.
  double LogLikelihood() const {
    if (lost == 0 || lost == sent) return 0;
    const double rate = static_cast<double>(lost) / static_cast<double>(sent);
    return static_cast<double>(lost) * std::log(rate) +
           static_cast<double>(sent - lost) * std::log1p(-rate);
  }
};

// The probes of one link, path and size.
struct Cell {
  const MeasuredLink* link = nullptr;
  PathKey path = 0;
  bool full = false;
  uint32_t lost = 0;
};

template <typename Visit>
void ForEachSuspect(const Cell& cell, Visit visit) {
  const uint32_t from = cell.link->from;
  const uint32_t to = cell.link->to;
  const std::array<Suspect, 7> scopes{{
      {.scope = Scope::kEverywhere},
      {.scope = Scope::kLink, .port = from, .peer = to},
      {.scope = Scope::kPair, .port = std::min(from, to), .peer = std::max(from, to)},
      {.scope = Scope::kInto, .port = to},
      {.scope = Scope::kOutOf, .port = from},
      {.scope = Scope::kPort, .port = from},
      {.scope = Scope::kPort, .port = to},
  }};
  for (Suspect suspect : std::span(scopes).first(scopes.size() - (from == to ? 1 : 0))) {
    for (const PathKey path : {PathKey{0}, cell.path}) {
      suspect.path = path;
      suspect.full_size_only = false;
      visit(suspect);
      suspect.full_size_only = true;
      if (cell.full) visit(suspect);
    }
  }
}

class Search {
 public:
  Search(std::span<const MeasuredLink* const> links, uint32_t count) : count_(count) {
    for (const MeasuredLink* link : links) {
      PathKey number = 0;
      for (const MeasuredPath& path : link->paths) {
        ++number;
        const PathKey key = path.udp_source_port != 0 ? path.udp_source_port : number;
        cells_.push_back({link, key, false, path.lost_small});
        cells_.push_back({link, key, true, path.lost_full});
      }
    }
    for (const Cell& cell : cells_) {
      if (cell.lost != 0) ForEachSuspect(cell, [this](const Suspect& each) { shares_[each]; });
    }
    for (const Cell& cell : cells_) Count(cell, 1);
  }

  bool finished() const { return !shares_.contains(Suspect()); }

  Suspect Find() const {
    Suspect found;
    while (const std::optional<Suspect> narrower = Narrow(found)) found = *narrower;
    return found.scope == Scope::kEverywhere ? Smallest(found) : found;
  }

  Loss SetAside(const Suspect& suspect) {
    const Share share = shares_.at(suspect);
    Loss loss{.scope = suspect.scope,
              .port = suspect.port,
              .peer = suspect.peer,
              .full_size_only = suspect.full_size_only,
              .sent = static_cast<uint64_t>(share.sent),
              .lost = static_cast<uint64_t>(share.lost)};
    if (suspect.path != 0) loss.paths = {suspect.path};
    std::erase_if(cells_, [&](const Cell& cell) {
      if (!suspect.Contains({cell.path, cell.full, Scope::kLink, cell.link->from, cell.link->to})) {
        return false;
      }
      if (cell.lost != 0 && (loss.example == nullptr || !cell.link->problem.empty())) {
        loss.example = cell.link;
      }
      Count(cell, -1);
      return true;
    });
    absl::erase_if(shares_, [](const auto& entry) { return entry.second.lost == 0; });
    return loss;
  }

 private:
  void Count(const Cell& cell, int64_t sign) {
    if (shares_.empty()) return;
    ForEachSuspect(cell, [&](const Suspect& suspect) {
      const auto found = shares_.find(suspect);
      if (found == shares_.end()) return;
      found->second.sent += sign * count_;
      found->second.lost += sign * cell.lost;
    });
  }

  std::optional<Suspect> Narrow(const Suspect& outer) const {
    const Share whole = shares_.at(outer);
    const double even = whole.LogLikelihood();
    std::optional<Suspect> best;
    double best_gain = 0;
    double candidates = 0;
    for (const auto& [suspect, share] : shares_) {
      if (!outer.Contains(suspect)) continue;
      ++candidates;
      if (share.lost * whole.sent <= whole.lost * share.sent) continue;
      const Share rest{whole.sent - share.sent, whole.lost - share.lost};
      const double gain = share.LogLikelihood() + rest.LogLikelihood() - even;
      if (!best || gain > best_gain || (gain == best_gain && suspect < *best)) {
        best = suspect;
        best_gain = gain;
      }
    }
    if (!best) return std::nullopt;
    // A short run has too few probes for the margin, but can still show a perfect fit.
    const Share share = shares_.at(*best);
    const bool perfect = share.lost == whole.lost && share.lost == share.sent && share.lost > 1;
    return perfect || best_gain > std::log(candidates) + kMargin ? best : std::nullopt;
  }

  // The fewest links that have all the loss, since few losses do not show that it is everywhere.
  Suspect Smallest(const Suspect& outer) const {
    const Share whole = shares_.at(outer);
    std::pair best(whole.sent, outer);
    for (const auto& [suspect, share] : shares_) {
      if (share.lost == whole.lost && suspect.path == outer.path &&
          suspect.full_size_only == outer.full_size_only) {
        best = std::min(best, std::pair(share.sent, suspect));
      }
    }
    return best.second;
  }

  const int64_t count_;
  std::vector<Cell> cells_;                     // Those not yet explained.
  absl::flat_hash_map<Suspect, Share> shares_;  // Of the suspects that have a loss.
};

// One dead link of a switch takes several source ports with it.
bool MergePaths(Loss& into, const Loss& loss) {
  if (into.paths.empty() || loss.paths.empty() || into.scope != loss.scope ||
      into.port != loss.port || into.peer != loss.peer ||
      into.full_size_only != loss.full_size_only) {
    return false;
  }
  into.paths.insert(std::lower_bound(into.paths.begin(), into.paths.end(), loss.paths.front()),
                    loss.paths.front());
  into.sent += loss.sent;
  into.lost += loss.lost;
  return true;
}

}  // namespace

std::vector<Loss> Localize(std::span<const MeasuredLink* const> links, uint32_t count) {
  Search search(links, count);
  std::vector<Loss> losses;
  for (size_t round = 0; !search.finished(); ++round) {
    Loss loss = search.SetAside(round < kMaxSearches ? search.Find() : Suspect());
    const auto merge = [&](Loss& earlier) { return MergePaths(earlier, loss); };
    if (std::none_of(losses.begin(), losses.end(), merge)) losses.push_back(std::move(loss));
  }
  return losses;
}

}  // namespace rdmad::fabric
