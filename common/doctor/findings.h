// Writes a report, and keeps to the rule that whatever does not pass has a remedy.
#pragma once

#include <string>

#include "absl/status/status.h"
#include "rdmad/v1/doctor.pb.h"

namespace rdmad::doctor {

using Level = v1::DoctorCheck::Level;
inline constexpr Level kPassed = v1::DoctorCheck::LEVEL_OK;
inline constexpr Level kWarning = v1::DoctorCheck::LEVEL_WARNING;
inline constexpr Level kFailure = v1::DoctorCheck::LEVEL_FAILURE;

// One check of one subject.
class Check {
 public:
  Check(v1::DoctorReport& report, std::string name, std::string subject = "")
      : report_(report), name_(std::move(name)), subject_(std::move(subject)) {}

  void Pass(const std::string& found) const { Add(kPassed, found, ""); }
  void Warn(const std::string& found, const std::string& remedy) const {
    Add(kWarning, found, remedy);
  }
  void Fail(const std::string& found, const std::string& remedy) const {
    Add(kFailure, found, remedy);
  }
  void Add(Level level, const std::string& found, const std::string& remedy) const;
  // Our errors read "cause; remedy". `fallback` is for those of the system, which have none.
  void Explain(Level level, const absl::Status& problem, const std::string& fallback) const;
  void Skip(const std::string& reason) const;

 private:
  v1::DoctorReport& report_;
  std::string name_;
  std::string subject_;
};

}  // namespace rdmad::doctor
