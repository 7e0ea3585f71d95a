#pragma once

#include "rdmad/v1/messages.pb.h"
#include "server/rpc/support/reactors.h"

namespace rdmad::rpc {

using ExchangeStream = StreamingCall<v1::ExchangeRequest, v1::ExchangeResponse>;

}  // namespace rdmad::rpc
