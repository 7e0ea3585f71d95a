// All of a daemon below gRPC, on fake ports and an in-process directory.
#pragma once

#include "server/directory/embedded/store.h"
#include "server/directory/leased_directory.h"
#include "server/endpoints/benchmarks.h"
#include "server/endpoints/node.h"
#include "server/endpoints/owners.h"
#include "tests/unit/resources/host.h"

namespace rdmad::resources {

struct TestPort {
  std::string ip;
  std::string rail;
  uint32_t mtu = 1024;
  testing::Profile profile = testing::Profile::kUd;
  std::string name = "fake0";
  uint32_t speed_mbps = 0;
  RouteDefaults defaults;
};

struct Daemon {
  Daemon(testing::FakeFabric& fabric, directory::Store& store, const std::string& name,
         const std::vector<TestPort>& ports, uint64_t loopback = 1, const Limits& limits = {})
      : ip(ports[0].ip),
        directory(Must(directory::OpenDirectory(store, name, std::chrono::minutes(5), loopback))),
        host(fabric,
             {.name = ports[0].name,
              .gid = MakeGid(ports[0].ip),
              .mtu = ports[0].mtu,
              .profile = ports[0].profile,
              .speed_mbps = ports[0].speed_mbps,
              .defaults = ports[0].defaults},
             ports[0].rail, limits),
        devices{host.fake()},
        node(name, host.resources(), endpoints, *directory) {
    for (const TestPort& port : std::span(ports).subspan(1)) AddPort(fabric, port);
  }

  void AddPort(testing::FakeFabric& fabric, const TestPort& port) {
    const FakeOptions options{.name = "fake" + std::to_string(devices.size()),
                              .gid = MakeGid(port.ip),
                              .mtu = port.mtu,
                              .profile = port.profile,
                              .speed_mbps = port.speed_mbps};
    auto device = std::make_unique<testing::FakeDevice>(fabric, options, 2);
    devices.push_back(device.get());
    Must(host->ports().AddPort(std::move(device), "", port.rail));
  }

  Client Open(const std::string& name, bool messages = false) {
    return host.Attach(
        Must(endpoints.Open(caller, {.group = "g", .name = name, .messages = messages})));
  }

  // Waits for the member to reach the client's vector.
  EntryInfo Find(const Client& client, const std::string& name) {
    EXPECT_TRUE(Eventually([&] { return host.Lookup(client, name).ok(); }));
    return Must(host.Lookup(client, name));
  }

  const std::string ip;
  std::unique_ptr<directory::Directory> directory;
  Host host;
  std::vector<testing::FakeDevice*> devices;
  access::GroupRules rules;
  endpoints::Memberships memberships{*directory, rules, host->accounts()};
  endpoints::Owners owners{host.resources(), memberships};
  endpoints::Endpoints endpoints{host.resources(), *directory, rules, memberships};
  endpoints::Benchmarks benchmarks{host.resources(), endpoints, *directory};
  endpoints::Node node;
  Session session = Must(owners.Open("test", nullptr));
  Caller caller{session.owner};
};

}  // namespace rdmad::resources
