// The sockets of this process that are bound to a well-known address. A successor gets them in
// place of binding its own, so no packet or connection finds the address closed. Safe from any
// thread.
#pragma once

#include <map>
#include <string>

#include "common/os/descriptor.h"

namespace rdmad::os {

// By a name that says what each is bound to.
using BoundSockets = std::map<std::string, Descriptor>;

// For a successor. It is left out once it has been closed.
void NoteBoundSocket(const std::string& name, const Descriptor& socket);
// Copies of those.
BoundSockets CopyBoundSockets();

// Closes any that are left of the last call's.
void InheritBoundSockets(BoundSockets sockets);
bool HasInheritedSocket(const std::string& name);
// Notes it too. Invalid if the predecessor had none of that name.
Descriptor TakeInheritedSocket(const std::string& name);

}  // namespace rdmad::os
