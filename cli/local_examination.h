#pragma once

#include <string>

#include "rdmad/v1/doctor.pb.h"

namespace rdmad::cli {

// Examines what a daemon would find if this process started it with that config file, or with the
// packaged one if `config_path` is empty. Appends to `report`.
void ExamineLocally(const std::string& config_path, v1::DoctorReport& report);

}  // namespace rdmad::cli
