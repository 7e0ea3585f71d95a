#pragma once

#include "common/doctor/facts.h"

namespace rdmad::doctor {

// Asks netlink, because /sys/class/net can be another network namespace's.
Network GatherNetwork();

}  // namespace rdmad::doctor
