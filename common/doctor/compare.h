// Finds the hosts that differ from the rest, with no I/O and no clock.
#pragma once

#include <cstddef>
#include <map>
#include <string>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "rdmad/v1/doctor.pb.h"

namespace rdmad::doctor {

// What a node answers: its traits, its clock, and as many of its problems as fit, failures first.
std::string Summarize(const v1::DoctorReport& report, absl::Time now, size_t max_bytes);

// By the asker's clock, every answer was written between the two times.
struct Round {
  std::string asker;
  absl::Time start;
  absl::Time end;
};

// `answers` are by node, and untrusted.
v1::DoctorComparison Compare(const std::map<std::string, absl::StatusOr<std::string>>& answers,
                             const Round& round);

}  // namespace rdmad::doctor
