#include "sdk/libfabric/info.h"

#include <rdma/fi_errno.h>
#include <rdma/providers/fi_log.h>

#include <cstring>
#include <limits>

#include "sdk/core/async/frame.h"
#include "sdk/core/async/io_vector.h"
#include "sdk/core/session.h"
#include "sdk/libfabric/provider.h"

namespace rdmad::libfabric {
namespace {

constexpr uint64_t kKinds = FI_MSG | FI_TAGGED;
constexpr uint64_t kDirections = FI_SEND | FI_RECV;
constexpr uint64_t kReach = FI_LOCAL_COMM | FI_REMOTE_COMM;
constexpr uint64_t kSendCaps = kKinds | FI_SEND;
constexpr uint64_t kReceiveCaps = kKinds | FI_RECV | FI_DIRECTED_RECV | FI_MULTI_RECV | FI_SOURCE;
constexpr uint64_t kCaps = kSendCaps | kReceiveCaps | kReach;
// It is a flag, but programs ask for it as a capability too.
constexpr uint64_t kAllowedCaps = kCaps | FI_REMOTE_CQ_DATA;
constexpr uint64_t kSendFlags = FI_COMPLETION | FI_INJECT | FI_INJECT_COMPLETE |
                                FI_TRANSMIT_COMPLETE | FI_DELIVERY_COMPLETE | FI_REMOTE_CQ_DATA;
constexpr uint64_t kReceiveFlags = FI_COMPLETION | FI_MULTI_RECV;

constexpr size_t kMostMessageBytes = std::numeric_limits<ssize_t>::max();
constexpr size_t kMostSendDepth = 16'384;  // The daemon's limit.
constexpr size_t kManyObjects = 65'536;    // For what only memory limits.
constexpr size_t kEndpointQuota = 4096;    // The daemon's default.
constexpr uint64_t kAnyTagFormat = 0xaaaa'aaaa'aaaa'aaaa;
// FI_MR_BASIC and FI_MR_SCALABLE, which newer headers warn of.
constexpr int kBasicRegistration = 1;
constexpr int kScalableRegistration = 2;

bool Within(uint64_t bits, uint64_t allowed) { return (bits & ~allowed) == 0; }
bool IsOurs(const char* name) { return name == nullptr || strcasecmp(name, kName) == 0; }
bool IsAddress(const void* address, size_t size) {
  return address == nullptr || size == sizeof(rdmad_address);
}

template <typename Attributes>
Attributes OrUnset(const Attributes* attributes) {
  return attributes != nullptr ? *attributes : Attributes{};
}

template <typename Value>
Value Or(Value hint, Value otherwise) {
  return hint != Value{} ? hint : otherwise;
}

uint64_t CapsFor(uint64_t wanted) {
  if (wanted == 0) return kCaps;
  if ((wanted & kKinds) == 0) wanted |= kKinds;
  if ((wanted & kDirections) == 0) wanted |= kDirections;
  return wanted | kReach | ((wanted & FI_RECV) != 0 ? FI_MULTI_RECV : 0);
}

// libfabric frees it.
void* Duplicate(const void* bytes, size_t size) {
  return bytes != nullptr ? std::memcpy(std::malloc(size), bytes, size) : nullptr;
}

void FillEndpoint(const fi_info& hints, fi_info& info) {
  const fi_tx_attr send = OrUnset(hints.tx_attr);
  info.tx_attr->caps = info.caps & kSendCaps;
  info.tx_attr->op_flags = send.op_flags;
  info.tx_attr->msg_order = FI_ORDER_SAS;
  info.tx_attr->inject_size = core::kMostInjectBytes;
  info.tx_attr->size = std::max<size_t>(send.size, core::kDefaultDepth);
  info.tx_attr->iov_limit = core::IoVector::kMostParts;

  const fi_rx_attr receive = OrUnset(hints.rx_attr);
  info.rx_attr->caps = info.caps & kReceiveCaps;
  info.rx_attr->op_flags = receive.op_flags;
  info.rx_attr->msg_order = FI_ORDER_SAS;
  info.rx_attr->size = std::max(receive.size, kManyObjects);
  info.rx_attr->iov_limit = core::IoVector::kMostParts;

  info.ep_attr->type = FI_EP_RDM;
  info.ep_attr->protocol_version = 1;
  info.ep_attr->max_msg_size = kMostMessageBytes;
  info.ep_attr->mem_tag_format = Or(OrUnset(hints.ep_attr).mem_tag_format, kAnyTagFormat);
  info.ep_attr->tx_ctx_cnt = info.ep_attr->rx_ctx_cnt = 1;
}

// The library may have allocated a longer structure than ours, so each field is set by itself.
void FillDomain(uint32_t version, const fi_domain_attr& hints, fi_domain_attr& domain) {
  domain.domain = hints.domain;
  domain.name = strdup(kName);
  domain.threading = Or(hints.threading, FI_THREAD_SAFE);
  domain.control_progress = Or(hints.control_progress, FI_PROGRESS_AUTO);
  domain.data_progress = Or(hints.data_progress, FI_PROGRESS_AUTO);
  domain.resource_mgmt = FI_RM_ENABLED;
  domain.av_type = Or(hints.av_type, FI_AV_TABLE);
  // No memory needs registering. Before API 1.5, one of two modes had to be named all the same.
  const bool old_mode =
      hints.mr_mode == kBasicRegistration || hints.mr_mode == kScalableRegistration;
  domain.mr_mode = old_mode                     ? hints.mr_mode
                   : version < FI_VERSION(1, 5) ? kScalableRegistration
                                                : 0;
  domain.mr_key_size = domain.cq_data_size = sizeof(uint64_t);
  domain.cq_cnt = domain.cntr_cnt = domain.mr_cnt = kManyObjects;
  domain.ep_cnt = domain.tx_ctx_cnt = domain.rx_ctx_cnt = kEndpointQuota;
  domain.max_ep_tx_ctx = domain.max_ep_rx_ctx = 1;
  domain.mr_iov_limit = core::IoVector::kMostParts;
  domain.caps = kReach;
}

}  // namespace

int CheckHints(const fi_info& hints) {
  const fi_tx_attr send = OrUnset(hints.tx_attr);
  const fi_rx_attr receive = OrUnset(hints.rx_attr);
  const fi_ep_attr endpoint = OrUnset(hints.ep_attr);
  const fi_domain_attr domain = OrUnset(hints.domain_attr);
  const std::initializer_list<std::pair<bool, const char*>> rules{
      {endpoint.type == FI_EP_UNSPEC || endpoint.type == FI_EP_RDM,
       "endpoints other than FI_EP_RDM"},
      {Within(hints.caps | send.caps | receive.caps | domain.caps, kAllowedCaps),
       "some of those capabilities"},
      {Within(send.op_flags, kSendFlags) && Within(receive.op_flags, kReceiveFlags),
       "some of those operation flags"},
      {Within(send.msg_order | receive.msg_order, FI_ORDER_SAS),
       "an order other than FI_ORDER_SAS"},
      {(send.comp_order | receive.comp_order) == 0, "an order of completions"},
      {send.inject_size <= core::kMostInjectBytes, "so large an inject_size"},
      {send.size <= kMostSendDepth, "so deep a transmit queue"},
      {std::max({send.iov_limit, receive.iov_limit, domain.mr_iov_limit}) <=
           core::IoVector::kMostParts,
       "so high an iov_limit"},
      {(send.rma_iov_limit | endpoint.max_order_raw_size | endpoint.max_order_war_size |
        endpoint.max_order_waw_size) == 0,
       "RMA"},
      {endpoint.protocol == FI_PROTO_UNSPEC && endpoint.protocol_version <= 1, "that protocol"},
      {endpoint.max_msg_size <= kMostMessageBytes, "so large a max_msg_size"},
      {std::max({endpoint.tx_ctx_cnt, endpoint.rx_ctx_cnt, domain.max_ep_tx_ctx,
                 domain.max_ep_rx_ctx}) <= 1 &&
           (domain.max_ep_stx_ctx | domain.max_ep_srx_ctx) == 0,
       "scalable endpoints or shared contexts"},
      {(endpoint.auth_key_size | domain.auth_key_size) == 0, "authorization keys"},
      {std::max(domain.cq_data_size, domain.mr_key_size) <= sizeof(uint64_t),
       "CQ data or keys above 8 bytes"},
      {std::max({domain.ep_cnt, domain.tx_ctx_cnt, domain.rx_ctx_cnt}) <= kEndpointQuota &&
           std::max({domain.cq_cnt, domain.cntr_cnt, domain.mr_cnt}) <= kManyObjects,
       "so many objects"},
      {domain.threading <= FI_THREAD_ENDPOINT && domain.av_type <= FI_AV_TABLE &&
           domain.resource_mgmt <= FI_RM_ENABLED,
       "that threading, address vector or resource management"},
      {hints.addr_format == FI_FORMAT_UNSPEC && IsAddress(hints.src_addr, hints.src_addrlen) &&
           IsAddress(hints.dest_addr, hints.dest_addrlen),
       "addresses other than those of fi_getname"},
      {IsOurs(domain.name) && IsOurs(OrUnset(hints.fabric_attr).name),
       "a fabric or domain of that name"}};
  for (const auto& [met, what] : rules) {
    if (met) continue;
    FI_INFO(&provider, FI_LOG_CORE, "rdmad does not offer %s; leave that out of the hints\n", what);
    return -FI_ENODATA;
  }
  return 0;
}

int GetInfo(uint32_t version, const char* node, const char* service, uint64_t flags,
            const fi_info* given, fi_info** info) {
  const fi_info hints = OrUnset(given);
  if (const int refusal = CheckHints(hints)) return refusal;
  // Programs name a local service even if they pass their addresses on by themselves.
  if (node != nullptr || (service != nullptr && (flags & FI_SOURCE) == 0)) {
    FI_INFO(&provider, FI_LOG_CORE,
            "rdmad has no nodes or services; pass on the address from fi_getname\n");
    return -FI_ENODATA;
  }
  if (const core::Error absent = core::CheckDaemon(core::DefaultRunDirectory())) {
    FI_INFO(&provider, FI_LOG_CORE, "%s\n", absent.text.c_str());
    return -FI_ENODATA;
  }
  fi_info* const answer = *info = fi_allocinfo();
  if (answer == nullptr) return -FI_ENOMEM;
  answer->caps = CapsFor(hints.caps);
  // An endpoint gets its address when it is opened. Until then, zeros stand for any.
  answer->src_addr = std::calloc(1, answer->src_addrlen = sizeof(rdmad_address));
  answer->dest_addr = Duplicate(hints.dest_addr, hints.dest_addrlen);
  answer->dest_addrlen = hints.dest_addr != nullptr ? hints.dest_addrlen : 0;
  FillEndpoint(hints, *answer);
  FillDomain(version, OrUnset(hints.domain_attr), *answer->domain_attr);
  answer->fabric_attr->fabric = OrUnset(hints.fabric_attr).fabric;
  answer->fabric_attr->name = strdup(kName);
  return 0;
}

}  // namespace rdmad::libfabric
