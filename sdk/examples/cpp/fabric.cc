// Direct mode with libfabric: a datagram endpoint whose address vector follows a group. It greets
// each member that joins, and prints what it is sent.
//
//   rdmad_example_fabric lab/fabric &
//   rdmactl recv lab/ann --datagram --count 1
//   echo hi | rdmactl send lab/fabric --datagram
#include <rdma/fabric.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_errno.h>

#include <iostream>
#include <map>
#include <vector>

#include "absl/strings/str_cat.h"
#include "common/base/text.h"
#include "rdmad/direct.h"

#define RETURN_IF_FI_ERROR(call) RDMAD_RETURN_IF_ERROR(FabricStatus(call, #call))

namespace {

// A received datagram starts with room for its routing header.
constexpr size_t kPrefixBytes = 40;
constexpr size_t kSlotBytes = kPrefixBytes + 4096;
constexpr size_t kReceiveSlots = 8;

absl::Status FabricStatus(ssize_t result, const std::string& call) {
  if (result >= 0) return absl::OkStatus();
  return absl::UnknownError(call + ": " + fi_strerror(-result));
}

class FabricEndpoint {
 public:
  ~FabricEndpoint() {
    const auto close = [](auto*... objects) { ((objects && fi_close(&objects->fid)), ...); };
    close(endpoint_, region_, vector_, sends_, receives_, domain_, fabric_);
    fi_freeinfo(info_);
  }

  absl::Status Open(const rdmad::v1::Path& path) {
    if (path.port() != 1) {
      return absl::FailedPreconditionError("libfabric uses only port 1; give rdmad that one");
    }
    // The provider would take GID 0, which on RoCE is link-local. The group replaces its name
    // server.
    setenv("FI_VERBS_GID_IDX", std::to_string(path.gid_index()).c_str(), 1);
    setenv("FI_VERBS_DGRAM_USE_NAME_SERVER", "0", 1);
    const std::unique_ptr<fi_info, void (*)(fi_info*)> hints(fi_allocinfo(), fi_freeinfo);
    hints->caps = FI_MSG;
    hints->mode = FI_MSG_PREFIX;
    hints->addr_format = FI_ADDR_IB_UD;
    hints->ep_attr->type = FI_EP_DGRAM;
    hints->domain_attr->mr_mode = FI_MR_LOCAL | FI_MR_ALLOCATED | FI_MR_VIRT_ADDR | FI_MR_PROV_KEY;
    hints->domain_attr->name = strdup((path.device() + "-dgram").c_str());
    hints->fabric_attr->prov_name = strdup("verbs");
    RETURN_IF_FI_ERROR(fi_getinfo(FI_VERSION(1, 17), nullptr, nullptr, 0, hints.get(), &info_));

    fi_av_attr vector_attr{.type = FI_AV_MAP};
    fi_cq_attr queue_attr{.format = FI_CQ_FORMAT_MSG};
    RETURN_IF_FI_ERROR(fi_fabric(info_->fabric_attr, &fabric_, nullptr));
    RETURN_IF_FI_ERROR(fi_domain(fabric_, info_, &domain_, nullptr));
    RETURN_IF_FI_ERROR(fi_av_open(domain_, &vector_attr, &vector_, nullptr));
    RETURN_IF_FI_ERROR(fi_cq_open(domain_, &queue_attr, &sends_, nullptr));
    RETURN_IF_FI_ERROR(fi_cq_open(domain_, &queue_attr, &receives_, nullptr));
    RETURN_IF_FI_ERROR(fi_mr_reg(domain_, memory_.data(), memory_.size(), FI_SEND | FI_RECV, 0, 0,
                                 0, &region_, nullptr));
    RETURN_IF_FI_ERROR(fi_endpoint(domain_, info_, &endpoint_, nullptr));
    RETURN_IF_FI_ERROR(fi_ep_bind(endpoint_, &vector_->fid, 0));
    RETURN_IF_FI_ERROR(fi_ep_bind(endpoint_, &sends_->fid, FI_TRANSMIT));
    RETURN_IF_FI_ERROR(fi_ep_bind(endpoint_, &receives_->fid, FI_RECV));
    RETURN_IF_FI_ERROR(fi_enable(endpoint_));
    for (size_t slot = 1; slot <= kReceiveSlots; ++slot) {
      RDMAD_RETURN_IF_ERROR(PostReceive(&memory_[slot * kSlotBytes]));
    }
    return absl::OkStatus();
  }

  absl::StatusOr<rdmad::Address> OwnAddress() {
    rdmad::FabricAddress name;
    size_t size = sizeof name;
    RETURN_IF_FI_ERROR(fi_getname(&endpoint_->fid, &name, &size));
    return rdmad::FromFabricAddress(name);
  }

  absl::Status Insert(const rdmad::v1::Member& member) {
    RDMAD_ASSIGN_OR_RETURN(const rdmad::FabricAddress address,
                           rdmad::ToFabricAddress(rdmad::FromMessage(member.address())));
    fi_addr_t handle = FI_ADDR_NOTAVAIL;
    if (fi_av_insert(vector_, &address, 1, &handle, 0, nullptr) != 1) {
      return absl::UnavailableError("fi_av_insert found no route; check that its host is up");
    }
    peers_[member.name()] = handle;
    return absl::OkStatus();
  }

  absl::Status Remove(const std::string& name) {
    if (auto peer = peers_.extract(name)) {
      RETURN_IF_FI_ERROR(fi_av_remove(vector_, &peer.mapped(), 1, 0));
    }
    return absl::OkStatus();
  }

  // It waits for the completion, so that the slot is free and the peer can be removed.
  absl::Status Send(const std::string& name, const std::string& text) {
    const size_t size = text.copy(memory_.data(), kSlotBytes);
    RETURN_IF_FI_ERROR(
        fi_send(endpoint_, memory_.data(), size, fi_mr_desc(region_), peers_.at(name), nullptr));
    fi_cq_msg_entry sent{};
    ssize_t result = -FI_EAGAIN;
    while (result == -FI_EAGAIN) result = fi_cq_read(sends_, &sent, 1);
    return FabricStatus(result, "the send failed");
  }

  absl::Status PrintArrivals() {
    for (fi_cq_msg_entry arrived{};;) {
      const ssize_t result = fi_cq_read(receives_, &arrived, 1);
      if (result == -FI_EAGAIN) return absl::OkStatus();
      RDMAD_RETURN_IF_ERROR(FabricStatus(result, "a receive failed"));
      char* slot = static_cast<char*>(arrived.op_context);
      const std::string_view payload(slot + kPrefixBytes, arrived.len - kPrefixBytes);
      std::cout << "received " << rdmad::Quote(payload) << std::endl;
      RDMAD_RETURN_IF_ERROR(PostReceive(slot));
    }
  }

 private:
  absl::Status PostReceive(char* slot) {
    return FabricStatus(
        fi_recv(endpoint_, slot, kSlotBytes, fi_mr_desc(region_), FI_ADDR_UNSPEC, slot), "fi_recv");
  }

  // Slot 0 is for sending.
  std::vector<char> memory_ = std::vector<char>((1 + kReceiveSlots) * kSlotBytes);
  std::map<std::string, fi_addr_t> peers_;
  fi_info* info_ = nullptr;
  fid_fabric* fabric_ = nullptr;
  fid_domain* domain_ = nullptr;
  fid_av* vector_ = nullptr;
  fid_cq* sends_ = nullptr;
  fid_cq* receives_ = nullptr;
  fid_mr* region_ = nullptr;
  fid_ep* endpoint_ = nullptr;
};

absl::Status Greet(const char* member_path) {
  using namespace std::chrono_literals;
  using Kind = rdmad::GroupEvent::Kind;

  RDMAD_ASSIGN_OR_RETURN(const auto self, rdmad::ParseMemberPath(member_path));
  RDMAD_ASSIGN_OR_RETURN(const auto client, rdmad::Client::Connect());
  RDMAD_ASSIGN_OR_RETURN(const auto path, rdmad::SelectPath(client));
  FabricEndpoint endpoint;
  RDMAD_RETURN_IF_ERROR(endpoint.Open(path));

  rdmad::Address address = rdmad::FromMessage(path.address());
  RDMAD_ASSIGN_OR_RETURN(const rdmad::Address named, endpoint.OwnAddress());
  if (named.gid != address.gid) return absl::AbortedError("the GID table has changed; run again");
  address.qpn = named.qpn;
  RDMAD_ASSIGN_OR_RETURN(const auto membership,
                         rdmad::Membership::Join(client, member_path, address));
  RDMAD_ASSIGN_OR_RETURN(const auto watch, rdmad::GroupWatch::Open(client, self.group));
  std::cerr << "ready\n";

  for (;;) {
    RDMAD_RETURN_IF_ERROR(endpoint.PrintArrivals());
    const absl::StatusOr<rdmad::GroupEvent> event = watch->Next(rdmad::After(10ms));
    if (absl::IsDeadlineExceeded(event.status())) continue;
    RDMAD_RETURN_IF_ERROR(event.status());
    const std::string& name = event->member.name();
    if (event->kind == Kind::kLeft) RDMAD_RETURN_IF_ERROR(endpoint.Remove(name));
    if (event->kind != Kind::kJoined || name == self.name) continue;
    if (const absl::Status inserted = endpoint.Insert(event->member); !inserted.ok()) {
      std::cerr << "cannot reach " << name << ": " << inserted.message() << '\n';
      continue;
    }
    RDMAD_RETURN_IF_ERROR(endpoint.Send(name, absl::StrCat("hello, ", name, "\n")));
  }
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 2) {
    std::cerr << "Usage: " << argv[0] << " GROUP/NAME\n";
    return 2;
  }
  std::cerr << Greet(argv[1]).message() << '\n';
  return 1;
}
