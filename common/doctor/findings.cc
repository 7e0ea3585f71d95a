#include "common/doctor/findings.h"

#include "absl/strings/str_split.h"

namespace rdmad::doctor {

void Check::Add(Level level, const std::string& found, const std::string& remedy) const {
  v1::DoctorCheck& check = *report_.add_checks();
  check.set_name(name_);
  check.set_subject(subject_);
  check.set_ok(level != kFailure);
  check.set_level(level);
  check.set_found(found);
  check.set_remedy(remedy);
}

void Check::Explain(Level level, const absl::Status& problem, const std::string& fallback) const {
  const std::pair<std::string, std::string> parts =
      absl::StrSplit(problem.message(), absl::MaxSplits("; ", 1));
  Add(level, parts.first, parts.second.empty() ? fallback : parts.second);
}

void Check::Skip(const std::string& reason) const {
  v1::DoctorReport::Untested& untested = *report_.add_not_tested();
  untested.set_name(subject_.empty() ? name_ : name_ + " " + subject_);
  untested.set_reason(reason);
}

}  // namespace rdmad::doctor
