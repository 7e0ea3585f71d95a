// A loopback address means something else on every host, so it is given out only on its own.
#pragma once

#include <cstdint>
#include <memory>

#include "server/directory/directory.h"

namespace rdmad::directory {

// Equal for exactly the processes that share a loopback interface.
uint64_t ThisHost();

bool HasLoopback(const Member& member);

// Takes another host's loopback addresses out of `member`. If it has no others, its GID becomes
// zero and its `problem` says why.
void WithholdLoopback(Member& member, uint64_t host);
// Copies the update only if it must change.
std::shared_ptr<const Update> WithholdLoopback(std::shared_ptr<const Update> update, uint64_t host);

}  // namespace rdmad::directory
