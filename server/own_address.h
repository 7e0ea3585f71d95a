#pragma once

#include "server/config/options.h"

namespace rdmad::server {

// Whether `directory` leads to this daemon's own listener, as it does on one host of those that
// share a config. It may ask DNS.
bool DirectoryIsOwnAddress(const Options& options);

}  // namespace rdmad::server
