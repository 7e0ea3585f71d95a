#include "dataplane/engine/loop.h"

#include <algorithm>
#include <bit>
#include <cassert>

#include "common/base/status.h"
#include "common/os/unix_socket.h"
#include "dataplane/engine/datagram_queue_pair.h"
#include "dataplane/engine/message_queue_pair.h"
#include "dataplane/engine/messenger.h"

namespace rdmad::engine {

Loop::Loop(size_t index, Events& events, Alarm& alarm, std::span<HandoffLink* const> outbound,
           std::span<HandoffLink* const> inbound)
    : alarm_(alarm) {
  context_.index = index;
  context_.events = &events;
  context_.reposts.reserve(kBudget);
  for (HandoffLink* link : outbound) {
    auto& sender = context_.handoffs.emplace_back();
    if (link != nullptr) sender.emplace(*link);
  }
  for (HandoffLink* link : inbound) {
    if (link != nullptr) inbound_.push_back(link);
  }
}

Loop::~Loop() { assert(queue_pairs_.empty()); }

size_t Loop::Turn() noexcept {
  size_t work = context_.active.ServeAll(kOwnerBudget, [this](QueuePair& queue) {
    const size_t moved = queue.Service();
    Publish();
    return moved;
  });
  // After the queues and before the devices: an acknowledgement then waits one turn, and leaves in
  // the same packet as an answer that was ready by then.
  const bool check_timers = std::exchange(check_timers_, false);
  if (messenger_ != nullptr) work += messenger_->Transmit(check_timers);
  if (!inbound_.empty()) work += PollHandoffs();
  work += PollDevices();
  Publish();

  inline_client_waiting_ = false;
  for (const InlineClient* inline_client : inline_clients_) {
    const Activity activity = (*inline_client)();
    work += activity == Activity::kWorked ? 1 : 0;
    inline_client_waiting_ |= activity == Activity::kWaiting;
  }
  return work;
}

size_t Loop::PollHandoffs() noexcept {
  size_t work = 0;
  for (std::optional<HandoffSender>& link : context_.handoffs) {
    if (link) work += link->Poll();
  }
  for (HandoffLink* link : inbound_) {
    work +=
        DrainHandoffs(*link, [&](const LocalDatagram& datagram) { context_.Deliver(datagram); });
  }
  return work;
}

size_t Loop::PollDevices() noexcept {
  const auto wake = [this](uint64_t handle) {
    const auto found = completion_queues_.find(handle);
    if (found != completion_queues_.end()) found->second->StartPolling();
    if (MessagePort* port = FindMessagePort(handle)) port->StartPolling();
    if (messenger_ != nullptr) messenger_->rc().Wake(handle);
  };
  for (Port& port : ports_) {
    if (port.polled_queues == 0 && !port.readable && !port.busy_polled) continue;
    port.spec.channel->Progress(std::exchange(port.readable, false), wake);
  }
  size_t work = 0;
  const auto poll = [&](auto& queue) {
    // The device writes receive buffers as packets come, so leaving completions here would only
    // keep those buffers from being posted again.
    constexpr int kBurstsPerTurn = 4;
    size_t count = kBudget;
    for (int burst = 0; burst < kBurstsPerTurn && count == kBudget; ++burst) {
      count = queue.PollDevice();
      work += count;
    }
  };
  for (CompletionQueue* queue : context_.polled) poll(*queue);
  for (const auto& port : message_ports()) poll(*port);
  if (messenger_ != nullptr) work += messenger_->rc().PollDevices();
  return work;
}

void Loop::Publish() noexcept {
  for (CompletionQueue* queue : context_.written) queue->Publish();
  context_.written.clear();
}

void Loop::KeepHouse() noexcept {
  HandleWakeups(0);
  check_timers_ = true;
  for (const auto& port : message_ports()) port->ArmIfIdle();
  if (messenger_ != nullptr) messenger_->rc().ArmIdle();
  FailEndpointsOfBrokenPorts();
  std::erase_if(context_.polled, [](CompletionQueue* queue) {
    return queue->idle().Expired() && queue->TryArmDevice();
  });
  context_.active.Park(
      [](QueuePair* queue) { return queue->idle().Expired() && queue->TryPark(); });

  // The change costs a system call each way, so it is only for traffic that lasts.
  constexpr uint32_t kRoundsBeforeBusyPolling = 64;
  for (Port& port : ports_) {
    if (port.polled_queues == 0) {
      port.EndBusyPolling();
    } else if (!port.busy_polled && ++port.busy_rounds >= kRoundsBeforeBusyPolling) {
      port.busy_polled = port.spec.channel->SetBusyPolled(true);
    }
  }
}

void Loop::Sleep() noexcept {
  check_timers_ = true;
  if (inline_client_waiting_) return;
  for (const auto& port : message_ports()) {
    if (!port->TryArmDevice()) return;
  }
  if (messenger_ != nullptr && !messenger_->rc().TryArmDevices()) return;
  FailEndpointsOfBrokenPorts();
  const int timeout_ms = TimeToNextTimer();
  if (timeout_ms == 0) return;
  std::erase_if(context_.polled, [](CompletionQueue* queue) { return queue->TryArmDevice(); });
  context_.active.Park([](QueuePair* queue) { return queue->TryPark(); });
  if (!context_.polled.empty() || !context_.active.empty() || !context_.written.empty()) return;
  for (Port& port : ports_) {
    if (!port.EndBusyPolling()) return;
  }

  alarm_.sleeping.store(true, std::memory_order_seq_cst);
  if (PollHandoffs() == 0) {
    context_.counters.Add(Counter::kEngineSleeps);
    HandleWakeups(timeout_ms);
  }
  alarm_.sleeping.store(false, std::memory_order_relaxed);  // Seen late, it costs a spare wake-up.
}

int Loop::TimeToNextTimer() const noexcept {
  const transport::Time deadline =
      messenger_ != nullptr ? messenger_->transport().deadline() : transport::kNever;
  if (deadline == transport::kNever) return -1;
  const transport::Time now = TransportNow();
  return deadline <= now ? 0 : std::chrono::ceil<std::chrono::milliseconds>(deadline - now).count();
}

std::span<const std::unique_ptr<MessagePort>> Loop::message_ports() const noexcept {
  if (messenger_ == nullptr) return {};
  return messenger_->ports();
}

MessagePort* Loop::FindMessagePort(uint64_t handle) const noexcept {
  for (const auto& port : message_ports()) {
    if (port->handle() == handle) return port.get();
  }
  return nullptr;
}

void Loop::FailEndpointsOfBrokenPorts() noexcept {
  for (const auto& port : message_ports()) {
    if (!port->broken()) continue;
    for (const auto& [handle, queue] : queue_pairs_) {
      if (queue->spec().message_port == port->handle()) queue->Fail(rings::Failure::kDevice);
    }
  }
}

// A tag is a port's number, or a completion queue's handle, which is never that small.
void Loop::HandleWakeups(int timeout_ms) noexcept {
  for (const epoll_event& event : alarm_.poller.Wait(timeout_ms)) {
    const uint64_t tag = event.data.u64;
    if (tag < ports_.size()) {
      ports_[tag].readable = true;
    } else if (const auto found = completion_queues_.find(tag); found != completion_queues_.end()) {
      CompletionQueue& queue = *found->second;
      if (!os::DrainWakeups(queue.wake_socket())) alarm_.poller.Remove(queue.wake_socket());
      queue.OnClientWakeup();
    }
  }
}

absl::Status Loop::SetPort(size_t port, PortSpec spec) {
  if (port == ports_.size()) {
    RDMAD_RETURN_IF_ERROR(alarm_.poller.Add(spec.channel->descriptor(), port));
    ports_.emplace_back();
  }
  const PortSpec before = std::exchange(ports_[port].spec, std::move(spec));
  if (messenger_ == nullptr) return absl::OkStatus();
  const PortSpec& now = ports_[port].spec;
  messenger_->RefreshMtus();
  if (!now.usable) {
    messenger_->rc().CloseOn(port);
  } else if (before.channel == nullptr || !before.usable) {
    messenger_->rc().RetireAll();  // Their successors can have a rail there.
  }
  // Any packet makes the kernel look for its neighbour again, which tells that one of our new MAC.
  if (before.channel != nullptr && before.mac != now.mac)
    messenger_->transport().OnMoved(TransportNow());
  return absl::OkStatus();
}

void Loop::HaltPort(size_t port, bool reopened) {
  const int descriptor = ports_[port].spec.channel->descriptor();
  if (reopened) {
    alarm_.poller.Add(descriptor, port).IgnoreError();  // It takes the place that the old one had.
  } else {
    alarm_.poller.Remove(descriptor);
  }
  for (DatagramQueuePair* queue : context_.datagram_pairs) {
    if (queue != nullptr && &queue->completions().port() == &ports_[port]) queue->Halt(true);
  }
  for (const auto& each : message_ports()) {
    if (each->self().port == port) each->Halt(true);
  }
  if (messenger_ != nullptr) messenger_->rc().CloseAll();
}

QueuePair* Loop::FindQueuePair(uint64_t handle) const {
  const auto found = queue_pairs_.find(handle);
  return found != queue_pairs_.end() ? found->second.get() : nullptr;
}

void Loop::NameQueuePair(uint64_t handle, std::string_view name) {
  if (QueuePair* found = FindQueuePair(handle)) found->OnJoined(name);
}

void Loop::SetRcKey(uint64_t region, size_t port, const RcKey& key) {
  if (RcKey* slot = context_.regions.FindRcKey(region, port)) *slot = key;
}

std::vector<uint64_t> Loop::UsersOf(uint64_t region) const {
  std::vector<uint64_t> users;
  if (context_.regions.Find(region) == nullptr) return users;
  const uint64_t domain = context_.regions.Find(region)->domain;
  for (const auto& [handle, queue] : queue_pairs_) {
    if (queue->spec().domain == domain && queue->Uses(region)) users.push_back(handle);
  }
  return users;
}

void Loop::RemoveRegion(uint64_t region) {
  for (const uint64_t user : UsersOf(region)) {
    queue_pairs_.at(user)->KeepRegion(context_.regions.Find(region)->owner);
  }
  context_.regions.Remove(region);
}

void Loop::AddCompletionQueue(CompletionQueueSpec spec) {
  const uint64_t handle = spec.handle;
  const size_t room = std::bit_ceil(completion_queues_.size() + 1);
  context_.polled.reserve(room);
  context_.written.reserve(room);
  Port& port = ports_[spec.port];
  completion_queues_[handle] = std::make_unique<CompletionQueue>(context_, port, std::move(spec));
}

void Loop::RemoveCompletionQueue(uint64_t handle) {
  alarm_.poller.Remove(completion_queues_.at(handle)->wake_socket());
  completion_queues_.erase(handle);
}

void Loop::ReplaceWakeSocket(uint64_t queue, int socket) {
  alarm_.poller.Remove(completion_queue(queue).wake_socket());
  completion_queue(queue).set_wake_socket(socket);
}

PeerTable& Loop::vector(uint64_t handle) {
  std::unique_ptr<PeerTable>& table = vectors_[handle];
  if (table == nullptr) table = std::make_unique<PeerTable>();
  return *table;
}

void Loop::AddQueuePair(QueuePairSpec spec) {
  const uint64_t handle = spec.handle;
  CompletionQueue& completions = *completion_queues_.at(spec.completion_queue);
  PeerTable& peers = vector(spec.vector);
  if (spec.message_port != 0) {
    queue_pairs_[handle] = std::make_unique<MessageQueuePair>(
        context_, completions, peers, std::move(spec), messenger_->transport(), messenger_->rc());
  } else {
    queue_pairs_[handle] =
        std::make_unique<DatagramQueuePair>(context_, completions, peers, std::move(spec));
  }
}

void Loop::FinishReset(uint64_t handle, bool succeeded) {
  if (MessagePort* port = FindMessagePort(handle)) return port->FinishReset(succeeded);
  DatagramQueuePair* queue = context_.DatagramPairAt(SlotOf(handle));
  if (queue == nullptr || queue->spec().handle != handle) return;
  if (succeeded) {
    queue->FinishReset();
  } else {
    queue->Fail(rings::Failure::kDevice);
  }
}

void Loop::AddMessagePort(MessagePortSpec spec) {
  if (messenger_ == nullptr) {
    transport::Config config;
    if (spec.queue != nullptr) config.receive_queue = spec.receive_depth;
    if (ports_[spec.port].spec.hardware) config.SuitHardware();
    messenger_ = std::make_unique<Messenger>(context_, ports_, config, *spec.secrets);
  }
  Port& port = ports_[spec.port];
  messenger_->AddPort(context_, port, std::move(spec));
}

void Loop::SetLink(transport::LinkId link, LinkHandles handles) {
  messenger_->SetLink(link, std::move(handles));
}

KeepAlive Loop::RemoveMessagePorts() {
  return messenger_ != nullptr ? std::exchange(messenger_, nullptr)->Detach() : KeepAlive();
}

std::pair<transport::Statistics, transport::Usage> Loop::transport_report() const {
  if (messenger_ == nullptr) return {};
  return {messenger_->transport().statistics(), messenger_->transport().usage()};
}

Load Loop::LoadOf(uint64_t queue) const {
  QueuePair* found = FindQueuePair(queue);
  return found != nullptr ? found->load() : Load();
}

bool Loop::StopQueuePair(uint64_t handle) { return queue_pairs_.at(handle)->Stop(); }

KeepAlive Loop::RemoveQueuePair(uint64_t handle) {
  return queue_pairs_.extract(handle).mapped()->Detach();
}

void Loop::SuspendRc(bool suspended) {
  if (messenger_ != nullptr) messenger_->rc().Suspend(suspended);
}

bool Loop::rc_draining() { return messenger_ != nullptr && messenger_->rc().draining(); }

void Loop::Settle() noexcept {
  PollHandoffs();
  for (const auto& [handle, queue] : completion_queues_) {
    for (uint32_t left = queue->spec().shape.depth / kBudget;
         queue->PollDevice() == kBudget && left != 0;)
      --left;
  }
  for (const auto& [handle, queue] : queue_pairs_) queue->Settle();
  Publish();
}

void Loop::Carry(Archive& archive, const PortMap& ports) {
  // The successor lacks the daemon's own objects, and passes over them.
  const auto carry_each = [&](auto& objects, const auto& carry) {
    std::vector<uint64_t> handles;
    handles.reserve(objects.size());
    for (const auto& [handle, object] : objects) handles.push_back(handle);
    archive(handles);
    for (const uint64_t handle : handles) {
      const auto found = objects.find(handle);
      archive.Section(found != objects.end(), [&] { carry(*found->second); });
    }
  };
  transport::HandOver hand_over{archive, TransportNow()};
  bool moved = false;
  const bool has_messages = archive.Value(messenger_ != nullptr) && messenger_ != nullptr;
  archive(context_.counters, context_.regions);
  archive.Section(has_messages,
                  [&] { hand_over.rehome = messenger_->CarryPorts(archive, ports, moved); });
  carry_each(vectors_, [&](PeerTable& peers) { archive(peers); });
  carry_each(completion_queues_, [&](CompletionQueue& queue) { archive(queue); });
  carry_each(queue_pairs_, [&](QueuePair& queue) {
    if (archive.Value(!queue.failed())) queue.Carry(hand_over);
  });
  archive.Section(has_messages, [&] { messenger_->transport().CarryRest(hand_over); });
  if (moved && archive.loading()) messenger_->transport().OnMoved(hand_over.now);
}

void Loop::LetGo() noexcept {
  for (const auto& [handle, queue] : queue_pairs_) queue->LetGo();
}

void Loop::ResetDatagramPairs() noexcept {
  for (DatagramQueuePair* queue : context_.datagram_pairs) {
    if (queue != nullptr) queue->Halt(true);
  }
}

void Loop::TakeOver() {
  for (const auto& [handle, queue] : queue_pairs_) queue->TakeOver();
}

}  // namespace rdmad::engine
