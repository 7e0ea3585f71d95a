#include "dataplane/device/vendor_errors.h"

#include <array>

#include "absl/strings/str_cat.h"

namespace rdmad::device {
namespace {

// By enum ibv_wc_status.
constexpr std::array kStatusNames = {
    "SUCCESS",          "LOC_LEN_ERR",       "LOC_QP_OP_ERR",     "LOC_EEC_OP_ERR",
    "LOC_PROT_ERR",     "WR_FLUSH_ERR",      "MW_BIND_ERR",       "BAD_RESP_ERR",
    "LOC_ACCESS_ERR",   "REM_INV_REQ_ERR",   "REM_ACCESS_ERR",    "REM_OP_ERR",
    "RETRY_EXC_ERR",    "RNR_RETRY_EXC_ERR", "LOC_RDD_VIOL_ERR",  "REM_INV_RD_REQ_ERR",
    "REM_ABORT_ERR",    "INV_EECN_ERR",      "INV_EEC_STATE_ERR", "FATAL_ERR",
    "RESP_TIMEOUT_ERR", "GENERAL_ERR"};

struct VendorCode {
  uint32_t code;
  const char* name;
  const char* meaning;
};

// The codes and names are those of rdma-core's providers/mana/gdma.h. It explains none, so the
// meanings are read from the names and from the verbs status that the provider gives each.
constexpr VendorCode kManaCodes[] = {
    {0x003, "RX_OP_REQ", "the peer sent a request that is not valid here"},
    {0x005, "RX_PKT_LEN", "a packet had the wrong length"},
    {0x043, "RX_ATB_RKEY_MISCONFIG_ERR", "a remote key names a region that is not set up"},
    {0x083, "RX_ATB_RKEY_ADDR_RIGHT", "a remote key lacks the access right"},
    {0x0c3, "RX_ATB_RKEY_ADDR_RANGE", "a remote access fell outside its region"},
    {0x102, "RX_MSG_LEN_OVFL", "the message is longer than the receive buffer"},
    {0x108, "RX_MISBEHAVING_CLIENT", "the receive queue was misused"},
    {0x109, "RX_MALFORMED_WQE", "a receive request is malformed"},
    {0x10a, "RX_CLIENT_ID", "the receive queue has the wrong client id"},
    {0x10b, "RX_GFID", "the receive queue belongs to another function"},
    {0x10c, "RX_PCIE", "a PCIe error while receiving"},
    {0x10f, "RX_READRESP_LEN_MISMATCH", "a read response had the wrong length"},
    {0x111, "RX_NO_AVAIL_WQE", "no receive was posted"},
    {0x143, "RX_ATB_SGE_MISSCONFIG", "a receive buffer's key is not set up"},
    {0x145, "RX_ATB_WQE_MISCONFIG", "the receive queue's memory is not set up"},
    {0x161, "RX_INVALID_REQ_NAK", "the peer refused the request as invalid"},
    {0x162, "RX_REMOTE_ACCESS_NAK", "the peer refused the access"},
    {0x163, "RX_REMOTE_OP_ERR_NAK", "the peer could not carry out the request"},
    {0x164, "RX_RNR_NAK", "the peer had no receive posted"},
    {0x183, "RX_ATB_SGE_ADDR_RIGHT", "a receive buffer lacks write access"},
    {0x185, "RX_ATB_WQE_ADDR_RIGHT", "the receive queue's memory lacks the access right"},
    {0x1c3, "RX_ATB_SGE_ADDR_RANGE", "a receive buffer is outside its region"},
    {0x1c5, "RX_ATB_WQE_ADDR_RANGE", "a receive request is outside its queue's memory"},
    {0x1c6, "TX_RETRY_LIMIT_EXCEEDED", "the peer did not acknowledge in time"},
    {0x1c7, "RX_NOT_EMPTY_ON_DISABLE", "the queue was stopped with receives posted"},
    {0x201, "TX_GDMA_CORRUPTED_WQE", "a send request is corrupt"},
    {0x202, "TX_ATB_WQE_ACCESS_VIOLATION", "the send queue's memory lacks the access right"},
    {0x203, "TX_ATB_WQE_ADDR_RANGE", "a send request is outside its queue's memory"},
    {0x204, "TX_ATB_WQE_CONFIG_ERR", "the send queue's memory is not set up"},
    {0x205, "TX_PCIE_WQE", "a PCIe error while reading a send request"},
    {0x206, "TX_ATB_MSG_ACCESS_VIOLATION", "a send buffer lacks the access right"},
    {0x207, "TX_ATB_MSG_ADDR_RANGE", "a send buffer is outside its region"},
    {0x208, "TX_ATB_MSG_CONFIG_ERR", "a send buffer's key is not set up"},
    {0x209, "TX_PCIE_MSG", "a PCIe error while reading a send buffer"},
    {0x20a, "TX_GDMA_INVALID_STATE", "the send queue is in the wrong state"},
    {0x20b, "TX_MISBEHAVING_CLIENT", "the send queue was misused"},
    {0x210, "TX_RDMA_MALFORMED_WQE_SIZE", "a send request has the wrong size"},
    {0x211, "TX_RDMA_MALFORMED_WQE_FIELD", "a send request has an invalid field"},
    {0x212, "TX_RDMA_INVALID_STATE", "the queue pair cannot send in its state"},
    {0x213, "TX_RDMA_INVALID_NPT", "the queue pair's NPT entry is invalid"},
    {0x214, "TX_RDMA_INVALID_SGID", "the source GID is invalid"},
    {0x215, "TX_RDMA_WQE_UNSUPPORTED", "that kind of send is not supported"},
    {0x216, "TX_RDMA_WQE_LEN_ERR", "a send has an invalid length"},
    {0x217, "TX_RDMA_MTU_ERR", "a send does not fit the MTU"},
    {0x218, "TX_RDMA_VFID_MISMATCH", "the queue pair belongs to another virtual function"},
    {0x220, "TX_RDMA_ATB_CMD_MISS", "a memory-key command found no entry"},
    {0x221, "TX_RDMA_ATB_CMD_IDX_ERROR", "a memory-key command has a bad index"},
    {0x222, "TX_RDMA_ATB_CMD_TAG_MISMATCH_ERROR", "a memory-key command has the wrong tag"},
    {0x223, "TX_RDMA_ATB_CMD_PDID_MISMATCH_ERROR",
     "a memory-key command names another protection domain"},
    {0x224, "TX_RDMA_ATB_CMD_AR_ERROR", "a memory-key command lacks the access right"},
    {0x225, "TX_RDMA_ATB_CMD_PT_OVF", "a memory-key command overflows its page table"},
    {0x226, "TX_RDMA_ATB_CMD_PT_LENGHT_MISMATCH",
     "a memory-key command's page table has the wrong length"},
    {0x227, "TX_RDMA_ATB_CMD_ILLEGAL_CMD", "a memory-key command is illegal"},
    {0xfff, "SW_FLUSHED", "the provider flushed it after another error"},
};

}  // namespace

std::string DescribeFailure(const Info& device, uint8_t status, uint32_t vendor_error) {
  std::string text = absl::StrCat("verbs status ", status);
  if (status < kStatusNames.size()) absl::StrAppend(&text, " (", kStatusNames[status], ")");
  if (vendor_error == 0) return text;
  absl::StrAppend(&text, ", vendor error 0x", absl::Hex(vendor_error));
  if (!device.driver.starts_with("mana")) return text;
  for (const VendorCode& known : kManaCodes) {
    if (known.code != vendor_error) continue;
    absl::StrAppend(&text, " (", known.name, ": ", known.meaning, ")");
  }
  return text;
}

}  // namespace rdmad::device
