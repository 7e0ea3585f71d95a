// Turns facts into findings, with no I/O and no clock.
#pragma once

#include <optional>

#include "common/doctor/facts.h"
#include "common/doctor/findings.h"

namespace rdmad::doctor {

// Appends to `report`.
void Judge(const Facts& facts, v1::DoctorReport& report);

// The parts of Judge.
void JudgePorts(const Facts& facts, v1::DoctorReport& report);
void JudgeResources(const Facts& facts, v1::DoctorReport& report);
void JudgeService(const Facts& facts, v1::DoctorReport& report);

// The entry that the port sends from, if it can send now.
std::optional<GidEntry> Source(const Port& port);

// "hardware", or which kind of software.
std::string KindOf(const Port& port);

}  // namespace rdmad::doctor
