#pragma once

namespace rdmad::os {

// Set on a thread that serves many others, such as an event loop's. Debug builds check it in each
// call that waits for another thread.
inline thread_local bool must_not_block = false;

}  // namespace rdmad::os
