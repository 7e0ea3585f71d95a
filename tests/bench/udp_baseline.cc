// What two bare, busy-polled UDP sockets on loopback can do: the floor under the soft device.
//
//   udp_baseline latency|rate PACKET_BYTES SECONDS CPU CPU
//
// Prints the median round trip in microseconds, or the packets received in a second.
#include <arpa/inet.h>
#include <netinet/udp.h>
#include <pthread.h>
#include <sys/socket.h>

#include <atomic>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <string>
#include <thread>
#include <vector>

#include "common/os/cpus.h"
#include "common/os/descriptor.h"
#include "dataplane/probe/histogram.h"

namespace {

using Clock = std::chrono::steady_clock;
using rdmad::os::Descriptor;

constexpr int kSegments = 64;

void Check(bool ok, const char* what) {
  if (ok) return;
  std::perror(what);
  std::exit(1);
}

void SetOption(const Descriptor& socket, int level, int name, int value) {
  Check(setsockopt(socket.get(), level, name, &value, sizeof value) == 0, "setsockopt");
}

// Connected sockets skip the route lookup, which makes them the fastest kind.
std::pair<Descriptor, Descriptor> ConnectedPair() {
  std::pair sockets(Descriptor(socket(AF_INET, SOCK_DGRAM | SOCK_NONBLOCK, 0)),
                    Descriptor(socket(AF_INET, SOCK_DGRAM | SOCK_NONBLOCK, 0)));
  const auto link = [](const Descriptor& listener, const Descriptor& caller) {
    sockaddr_in address{};
    socklen_t size = sizeof address;
    auto* raw = reinterpret_cast<sockaddr*>(&address);
    Check(getsockname(listener.get(), raw, &size) == 0 && connect(caller.get(), raw, size) == 0,
          "connect");
  };
  for (const Descriptor* end : {&sockets.first, &sockets.second}) {
    const sockaddr_in loopback{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    Check(bind(end->get(), reinterpret_cast<const sockaddr*>(&loopback), sizeof loopback) == 0,
          "bind");
  }
  link(sockets.first, sockets.second);
  link(sockets.second, sockets.first);
  return sockets;
}

struct Settings {
  size_t size;
  std::chrono::duration<double> duration;
  int own_cpu;
  int other_cpu;
};

void Pin(int cpu) { Check(rdmad::os::PinThread(pthread_self(), cpu).ok(), "pin"); }

double RoundTrip(const Settings& settings) {
  const auto sockets = ConnectedPair();
  std::jthread echo([&](const std::stop_token& stop) {
    Pin(settings.other_cpu);
    std::vector<char> packet(settings.size);
    while (!stop.stop_requested()) {
      if (recv(sockets.second.get(), packet.data(), packet.size(), 0) < 0) continue;
      send(sockets.second.get(), packet.data(), packet.size(), 0);
    }
  });
  Pin(settings.own_cpu);
  std::vector<char> packet(settings.size);
  rdmad::probe::Histogram round_trips;
  const auto end = Clock::now() + settings.duration;
  for (auto sent = Clock::now(); sent < end;) {
    Check(send(sockets.first.get(), packet.data(), packet.size(), 0) > 0, "send");
    while (recv(sockets.first.get(), packet.data(), packet.size(), 0) < 0) {
    }
    const auto now = Clock::now();
    round_trips.Add(now - sent);
    sent = now;
  }
  return round_trips.Microseconds(0.5);
}

double ReceivedRate(const Settings& settings) {
  const auto sockets = ConnectedPair();
  SetOption(sockets.first, SOL_UDP, UDP_GRO, 1);
  SetOption(sockets.first, SOL_SOCKET, SO_RCVBUF, 4 << 20);
  SetOption(sockets.second, SOL_UDP, UDP_SEGMENT, static_cast<int>(settings.size));
  std::jthread sender([&](const std::stop_token& stop) {
    Pin(settings.other_cpu);
    const std::vector<char> burst(settings.size * kSegments);
    while (!stop.stop_requested()) send(sockets.second.get(), burst.data(), burst.size(), 0);
  });
  Pin(settings.own_cpu);
  std::vector<char> burst(1 << 16);
  size_t bytes = 0;
  for (const auto end = Clock::now() + settings.duration; Clock::now() < end;) {
    bytes += std::max<ssize_t>(recv(sockets.first.get(), burst.data(), burst.size(), 0), 0);
  }
  return static_cast<double>(bytes) / static_cast<double>(settings.size) /
         settings.duration.count();
}

}  // namespace

int main(int argc, char** argv) {
  const std::vector<std::string> arguments(argv + 1, argv + argc);
  if (arguments.size() != 5 || (arguments[0] != "latency" && arguments[0] != "rate")) {
    std::fputs("usage: udp_baseline latency|rate PACKET_BYTES SECONDS CPU CPU\n", stderr);
    return 2;
  }
  const Settings settings{std::stoul(arguments[1]),
                          std::chrono::duration<double>(std::stod(arguments[2])),
                          std::stoi(arguments[3]), std::stoi(arguments[4])};
  std::printf("%f\n", arguments[0] == "latency" ? RoundTrip(settings) : ReceivedRate(settings));
}
