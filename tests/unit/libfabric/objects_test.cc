// fi_getinfo, and the objects around an endpoint.
#include <rdma/fi_rma.h>

#include "tests/unit/libfabric/rank.h"

namespace rdmad {
namespace {

class Objects : public testing::Test {
 protected:
  TestDaemon daemon{"alpha"};
  Rank ann{daemon};
  Info info{nullptr, fi_freeinfo};
};

TEST_F(Objects, WithNoDaemonThereIsNoData) {
  daemon.Stop(SIGKILL);
  EXPECT_EQ(GetInfo(nullptr, info), -FI_ENODATA);
  fid_ep* endpoint = nullptr;
  EXPECT_EQ(fi_endpoint(ann.domain, ann.info.get(), &endpoint, nullptr), -FI_ENETDOWN);
}

TEST_F(Objects, TheAnswerToNoHintsListsEverythingAndServesAsHints) {
  ASSERT_EQ(GetInfo(nullptr, info), 0);
  EXPECT_EQ(info->caps, FI_MSG | FI_TAGGED | FI_SEND | FI_RECV | FI_DIRECTED_RECV | FI_MULTI_RECV |
                            FI_SOURCE | FI_LOCAL_COMM | FI_REMOTE_COMM);
  EXPECT_EQ(std::tuple(info->mode, info->domain_attr->mr_mode, info->next),
            std::tuple(0, 0, nullptr));
  info->domain_attr->threading = FI_THREAD_DOMAIN;
  Info again = NewHints();
  ASSERT_EQ(GetInfo(info.get(), again), 0);
  EXPECT_EQ(std::pair(again->caps, again->domain_attr->threading),
            std::pair(info->caps, FI_THREAD_DOMAIN));
}

TEST_F(Objects, OnlyALocalServiceMayBeNamed) {
  fi_info* found = nullptr;
  EXPECT_EQ(fi_getinfo(FI_VERSION(1, 9), "127.0.0.1", "47592", 0, nullptr, &found), -FI_ENODATA);
  ASSERT_EQ(fi_getinfo(FI_VERSION(1, 9), nullptr, "47592", FI_SOURCE, nullptr, &found), 0);
  info.reset(found);
  EXPECT_EQ(info->src_addrlen, sizeof(rdmad_address));
}

TEST_F(Objects, HintsThatCannotBeMetGiveNoData) {
  const std::vector<void (*)(fi_info&)> demands{
      [](fi_info& hints) { hints.caps = FI_TAGGED | FI_RMA; },
      [](fi_info& hints) { hints.caps = FI_ATOMIC; },
      [](fi_info& hints) { hints.caps = FI_MSG | FI_HMEM; },
      [](fi_info& hints) { hints.caps = uint64_t{1} << 45; },
      [](fi_info& hints) { hints.addr_format = FI_SOCKADDR_IN; },
      [](fi_info& hints) { hints.ep_attr->type = FI_EP_MSG; },
      [](fi_info& hints) { hints.ep_attr->type = FI_EP_DGRAM; },
      [](fi_info& hints) { hints.ep_attr->rx_ctx_cnt = FI_SHARED_CONTEXT; },
      [](fi_info& hints) { hints.ep_attr->max_order_raw_size = 1; },
      [](fi_info& hints) { hints.tx_attr->inject_size = 65'505; },
      [](fi_info& hints) { hints.tx_attr->size = 16'385; },
      [](fi_info& hints) { hints.tx_attr->op_flags = FI_COMMIT_COMPLETE; },
      [](fi_info& hints) { hints.tx_attr->msg_order = FI_ORDER_RAW; },
      [](fi_info& hints) { hints.rx_attr->iov_limit = 5; },
      [](fi_info& hints) { hints.domain_attr->cq_data_size = 9; },
      [](fi_info& hints) { hints.domain_attr->name = strdup("eth0"); }};
  for (size_t i = 0; i < demands.size(); ++i) {
    const Info hints = NewHints();
    demands[i](*hints);
    EXPECT_EQ(GetInfo(hints.get(), info), -FI_ENODATA) << i;
  }
}

TEST_F(Objects, AnAddressVectorReusesItsLowestIndexAndRefusesNonsense) {
  std::array<rdmad_address, 4> addresses{ann.address, {}, ann.address, ann.address};
  std::array<fi_addr_t, 4> indexes{};
  std::array<int, 4> errors{};
  EXPECT_EQ(
      fi_av_insert(ann.vector, addresses.data(), 4, indexes.data(), FI_SYNC_ERR, errors.data()), 3);
  EXPECT_THAT(indexes, testing::ElementsAre(0, FI_ADDR_NOTAVAIL, 1, 2));
  EXPECT_THAT(errors, testing::ElementsAre(0, FI_EINVAL, 0, 0));
  EXPECT_EQ(fi_av_remove(ann.vector, &indexes[2], 2, 0), 0);
  EXPECT_EQ(fi_tinject(ann.endpoint, "x", 1, 1, 0), -FI_EINVAL);
  EXPECT_EQ(ann.Insert(ann.address), 1);

  size_t size = 1000;
  std::array<char, 1000> buffer{};
  EXPECT_EQ(fi_av_lookup(ann.vector, 1, buffer.data(), &size), 0);
  EXPECT_EQ(std::string_view(buffer.data(), size),
            std::string_view(reinterpret_cast<char*>(&ann.address), sizeof ann.address));
  EXPECT_THAT(fi_av_straddr(ann.vector, &ann.address, buffer.data(), &size), HasSubstr(",qpn=0x"));
  size = 1;
  EXPECT_EQ(fi_getname(&ann.endpoint->fid, buffer.data(), &size), -FI_ETOOSMALL);
  EXPECT_EQ(size, sizeof ann.address);
}

TEST_F(Objects, WrongCallsAreRefusedAndHarmNothing) {
  const fi_addr_t self = ann.Insert(ann.address);
  const std::string large(ann.info->tx_attr->inject_size + 1, 'x');
  const std::array<iovec, 5> parts{};
  const fi_msg fenced{.addr = self};
  EXPECT_EQ(fi_inject(ann.endpoint, large.data(), large.size(), self), -FI_EMSGSIZE);
  EXPECT_EQ(fi_sendv(ann.endpoint, parts.data(), nullptr, parts.size(), self, nullptr), -FI_EINVAL);
  EXPECT_EQ(fi_sendmsg(ann.endpoint, &fenced, FI_FENCE), -FI_EBADFLAGS);
  EXPECT_EQ(fi_recv(ann.endpoint, nullptr, 0, nullptr, 12, nullptr), -FI_EINVAL);
  EXPECT_EQ(ann.PostWithFlags(FI_DISCARD, 1), -FI_EBADFLAGS);
  EXPECT_EQ(fi_inject_write(ann.endpoint, "x", 1, self, 0, 0), -FI_ENOSYS);
  EXPECT_EQ(fi_setopt(&ann.endpoint->fid, FI_OPT_ENDPOINT, 999, nullptr, 0), -FI_ENOPROTOOPT);
  for (fid_t used :
       {&ann.queue->fid, &ann.vector->fid, &ann.sent->fid, &ann.domain->fid, &ann.fabric->fid})
    EXPECT_EQ(fi_close(used), -FI_EBUSY);
  EXPECT_TRUE(InChild([&] {
    return fi_inject(ann.endpoint, "x", 1, self) == -FI_EOPBADSTATE && !ann.HasEntry() &&
           fi_close(&ann.endpoint->fid) == 0;
  }));

  fid_ep* unready = nullptr;
  ASSERT_EQ(fi_endpoint(ann.domain, ann.info.get(), &unready, nullptr), 0);
  EXPECT_EQ(fi_inject(unready, "x", 1, self), -FI_EOPBADSTATE);
  EXPECT_EQ(fi_enable(unready), -FI_ENOAV);
  EXPECT_EQ(fi_close(&unready->fid), 0);

  ann.Inject(self, 1, "fine");
  EXPECT_EQ(ann.Receive(1), "fine");
}

TEST_F(Objects, AnErrorCanBeReadIntoAnUninitialisedEntry) {
  ASSERT_EQ(ann.PostWithFlags(FI_PEEK, 1), 0);
  ASSERT_TRUE(ann.HasEntry());
  fi_cq_err_entry entry;
  std::memset(&entry, 0x5a, sizeof entry);
  ASSERT_EQ(fi_cq_readerr(ann.queue, &entry, 0), 1);
  EXPECT_EQ(std::pair(entry.err, entry.err_data_size), std::pair(FI_ENOMSG, size_t{0}));
  EXPECT_STREQ(fi_cq_strerror(ann.queue, entry.prov_errno, entry.err_data, nullptr, 0),
               fi_strerror(FI_ENOMSG));
}

TEST_F(Objects, ACloseWaitsForWhatWasInjected) {
  Rank bob(daemon);
  const fi_addr_t to_ann = bob.Insert(ann.address);
  for (int i = 0; i < 200; ++i) bob.Inject(to_ann, 1, Pattern(i * 300));
  bob.CloseEndpoint();
  for (int i = 0; i < 200; ++i) ASSERT_TRUE(ann.Receive(1, 60'000) == Pattern(i * 300));
}

}  // namespace
}  // namespace rdmad
