// Direct mode with raw verbs: two processes connect RC queue pairs of their own through a group,
// and one writes into the other's memory. rdmad carries none of the data.
//
//   rdmad_example_rc_write GROUP target &
//   rdmad_example_rc_write GROUP writer
#include <algorithm>
#include <iostream>
#include <numeric>
#include <sstream>
#include <thread>
#include <vector>

#include "rdmad/direct.h"

namespace {

namespace v1 = rdmad::v1;
using namespace std::chrono_literals;

constexpr size_t kWords = 4096;  // 16 KiB, which fits the smallest usual memlock limit.
constexpr uint32_t kFirstWord = 0x52444d00;

// Verbs calls fail with an error number, or with null and errno.
absl::Status Check(int error, const char* call) {
  return error == 0 ? absl::OkStatus() : absl::ErrnoToStatus(error, call);
}

template <typename T>
using Owned = std::unique_ptr<T, int (*)(T*)>;

template <typename T>
absl::StatusOr<Owned<T>> Own(T* object, int (*destroy)(T*), const char* call) {
  if (object == nullptr) return Check(errno != 0 ? errno : EIO, call);
  return Owned<T>(object, destroy);
}

absl::StatusOr<Owned<ibv_context>> OpenDevice(const std::string& name) {
  const std::unique_ptr<ibv_device*, void (*)(ibv_device**)> list(ibv_get_device_list(nullptr),
                                                                  ibv_free_device_list);
  for (ibv_device** device = list.get(); device != nullptr && *device != nullptr; ++device) {
    if (name == ibv_get_device_name(*device)) {
      return Own(ibv_open_device(*device), ibv_close_device, "ibv_open_device");
    }
  }
  return absl::NotFoundError("this process cannot see " + name + "; check /dev/infiniband");
}

// Brings `qp` from INIT to RTS.
absl::Status Connect(const rdmad::Client& first_client, const v1::Path& own, ibv_qp* qp,
                     const v1::Member& peer) {
  // The daemon may have restarted while we waited for the peer.
  RDMAD_ASSIGN_OR_RETURN(const rdmad::Client client, first_client.Reconnect());
  // RC accepts packets only from the GID that we publish, so the route must start there.
  rdmad::PathOptions options{.device = own.device() + ":" + std::to_string(own.port())};
  options.route.set_gid_index(own.gid_index());

  RDMAD_ASSIGN_OR_RETURN(const v1::Path path, rdmad::SelectPath(client, &peer, options));
  ibv_qp_attr attr{};
  RDMAD_ASSIGN_OR_RETURN(attr.ah_attr, rdmad::ToAhAttr(path));
  attr.dest_qp_num = path.peer().qpn();

  const uint32_t mtu = std::min(path.address().mtu(), path.peer().mtu());
  attr.path_mtu = IBV_MTU_256;
  while (256U << attr.path_mtu <= mtu) attr.path_mtu = static_cast<ibv_mtu>(attr.path_mtu + 1);
  // An incarnation is random and known to both sides, so it serves as the first sequence number.
  attr.rq_psn = attr.sq_psn = (own.address().incarnation() ^ path.peer().incarnation()) & 0xffffff;
  attr.min_rnr_timer = 12;
  attr.timeout = 18;
  attr.retry_cnt = attr.rnr_retry = 6;

  attr.qp_state = IBV_QPS_RTR;
  const int to_receive = IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN |
                         IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
  RDMAD_RETURN_IF_ERROR(Check(ibv_modify_qp(qp, &attr, to_receive), "ibv_modify_qp to RTR"));
  attr.qp_state = IBV_QPS_RTS;
  const int to_send = IBV_QP_STATE | IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT |
                      IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC;
  return Check(ibv_modify_qp(qp, &attr, to_send), "ibv_modify_qp to RTS");
}

absl::StatusOr<v1::Member> Await(rdmad::GroupWatch& watch, rdmad::GroupEvent::Kind kind,
                                 const std::string& name) {
  for (;;) {
    RDMAD_ASSIGN_OR_RETURN(const rdmad::GroupEvent event, watch.Next());
    if (event.kind == kind && event.member.name() == name) return event.member;
  }
}

absl::Status AwaitCompletion(ibv_cq* cq) {
  for (const auto deadline = rdmad::After(60s); std::chrono::steady_clock::now() < deadline;) {
    ibv_wc completion{};
    const int count = ibv_poll_cq(cq, 1, &completion);
    if (count < 0) return absl::InternalError("ibv_poll_cq failed");
    if (count == 1 && completion.status == IBV_WC_SUCCESS) return absl::OkStatus();
    if (count == 1) return absl::AbortedError(ibv_wc_status_str(completion.status));
    std::this_thread::sleep_for(1ms);
  }
  return absl::DeadlineExceededError("the write did not come; check that the writer is running");
}

absl::Status Write(ibv_qp* qp, const ibv_mr& from, const std::string& blob) {
  ibv_sge data{reinterpret_cast<uintptr_t>(from.addr), static_cast<uint32_t>(from.length),
               from.lkey};
  // The immediate gives the target a completion, once the data is in its memory.
  ibv_send_wr request{.sg_list = &data,
                      .num_sge = 1,
                      .opcode = IBV_WR_RDMA_WRITE_WITH_IMM,
                      .send_flags = IBV_SEND_SIGNALED};
  if (!(std::istringstream(blob) >> request.wr.rdma.remote_addr >> request.wr.rdma.rkey)) {
    return absl::InvalidArgumentError("the target is another program; choose another group");
  }
  ibv_send_wr* refused = nullptr;
  RDMAD_RETURN_IF_ERROR(Check(ibv_post_send(qp, &request, &refused), "ibv_post_send"));
  return AwaitCompletion(qp->send_cq);
}

absl::Status Run(const std::string& group, bool is_writer) {
  using Kind = rdmad::GroupEvent::Kind;
  std::vector<uint32_t> pattern(kWords);
  std::iota(pattern.begin(), pattern.end(), kFirstWord);
  std::vector<uint32_t> memory = is_writer ? pattern : std::vector<uint32_t>(kWords);
  const size_t bytes = kWords * sizeof(uint32_t);

  // rdmad chooses the device, port and GID. The verbs objects are ours.
  RDMAD_ASSIGN_OR_RETURN(const auto client, rdmad::Client::Connect());
  RDMAD_ASSIGN_OR_RETURN(v1::Path own, rdmad::SelectPath(client));
  RDMAD_ASSIGN_OR_RETURN(const auto device, OpenDevice(own.device()));
  RDMAD_ASSIGN_OR_RETURN(const auto pd,
                         Own(ibv_alloc_pd(device.get()), ibv_dealloc_pd, "ibv_alloc_pd"));
  const unsigned access = is_writer ? 0 : IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE;
  RDMAD_ASSIGN_OR_RETURN(const auto mr, Own(ibv_reg_mr(pd.get(), memory.data(), bytes, access),
                                            ibv_dereg_mr, "ibv_reg_mr"));
  RDMAD_ASSIGN_OR_RETURN(const auto cq, Own(ibv_create_cq(device.get(), 2, nullptr, nullptr, 0),
                                            ibv_destroy_cq, "ibv_create_cq"));
  ibv_qp_init_attr shape{
      .send_cq = cq.get(),
      .recv_cq = cq.get(),
      .cap = {.max_send_wr = 1, .max_recv_wr = 1, .max_send_sge = 1, .max_recv_sge = 1},
      .qp_type = IBV_QPT_RC};
  RDMAD_ASSIGN_OR_RETURN(const auto qp,
                         Own(ibv_create_qp(pd.get(), &shape), ibv_destroy_qp, "ibv_create_qp"));
  ibv_qp_attr init{.qp_state = IBV_QPS_INIT,
                   .qp_access_flags = access & IBV_ACCESS_REMOTE_WRITE,
                   .port_num = static_cast<uint8_t>(own.port())};
  const int to_init = IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS;
  RDMAD_RETURN_IF_ERROR(Check(ibv_modify_qp(qp.get(), &init, to_init), "ibv_modify_qp to INIT"));

  own.mutable_address()->set_qpn(qp->qp_num);
  own.mutable_address()->set_incarnation(rdmad::NewIncarnation());
  const rdmad::Address address = rdmad::FromMessage(own.address());
  RDMAD_ASSIGN_OR_RETURN(const auto watch, rdmad::GroupWatch::Open(client, group));

  if (is_writer) {
    RDMAD_ASSIGN_OR_RETURN(const auto membership,
                           rdmad::Membership::Join(client, group + "/writer", address));
    RDMAD_ASSIGN_OR_RETURN(const v1::Member target, Await(*watch, Kind::kJoined, "target"));
    RDMAD_RETURN_IF_ERROR(Connect(client, own, qp.get(), target));
    RDMAD_RETURN_IF_ERROR(Write(qp.get(), *mr, target.blob()));
    std::cout << "wrote " << bytes << " bytes\n";
    return absl::OkStatus();
  }

  // The target joins only once it is connected, so its name tells the writer that it may write.
  RDMAD_ASSIGN_OR_RETURN(const v1::Member writer, Await(*watch, Kind::kJoined, "writer"));
  RDMAD_RETURN_IF_ERROR(Connect(client, own, qp.get(), writer));
  ibv_recv_wr receive{};
  ibv_recv_wr* refused = nullptr;
  RDMAD_RETURN_IF_ERROR(Check(ibv_post_recv(qp.get(), &receive, &refused), "ibv_post_recv"));
  const std::string blob =
      std::to_string(reinterpret_cast<uintptr_t>(mr->addr)) + " " + std::to_string(mr->rkey);
  RDMAD_ASSIGN_OR_RETURN(const rdmad::Client current, client.Reconnect());
  RDMAD_ASSIGN_OR_RETURN(const auto membership,
                         rdmad::Membership::Join(current, group + "/target", address, blob));
  RDMAD_RETURN_IF_ERROR(AwaitCompletion(cq.get()));
  if (memory != pattern) return absl::DataLossError("the memory is not what the writer sent");
  std::cout << "verified " << bytes << " bytes\n";
  // If our acknowledgement was lost, the writer still needs this queue pair.
  return Await(*watch, Kind::kLeft, "writer").status();
}

}  // namespace

int main(int argc, char** argv) {
  const std::string role = argc == 3 ? argv[2] : "";
  if (role != "target" && role != "writer") {
    std::cerr << "Usage: " << argv[0] << " GROUP target|writer\n";
    return 2;
  }
  const absl::Status status = Run(argv[1], role == "writer");
  if (!status.ok()) std::cerr << status.message() << '\n';
  return status.ok() ? 0 : 1;
}
