#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <utility>

#include "dataplane/probe/station.h"

namespace rdmad::probe {

// Answers echoes and counts data. It never answers an answer, so two cannot keep each other busy.
class Responder {
 public:
  // A query from a sender that is not in the address vector goes to `on_unknown_sender`,
  // unanswered. Once it has been added, its next query is answered.
  Responder(Station station, std::function<void(const rings::Completion&)> on_unknown_sender)
      : station_(std::move(station)), on_unknown_sender_(std::move(on_unknown_sender)) {}

  // False if nothing happened.
  bool Poll();

 private:
  struct Run {
    uint64_t peer = rings::kNoPeer;
    uint16_t id = 0;
    uint64_t received = 0;
  };

  void Handle(const rings::Completion& completion, Header header, const std::byte* payload);
  Run& RunOf(uint64_t peer, uint16_t id);

  Station station_;
  std::function<void(const rings::Completion&)> on_unknown_sender_;
  std::array<Run, 64> runs_;  // The latest first.
};

}  // namespace rdmad::probe
