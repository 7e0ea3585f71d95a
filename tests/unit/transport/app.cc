#include "tests/unit/transport/app.h"

#include <algorithm>
#include <cstring>
#include <string>
#include <utility>

#include "dataplane/transport/wire.h"

namespace rdmad::transport::sim {
namespace {

constexpr uint32_t kIndexBytes = sizeof(uint32_t);
constexpr uint32_t kGuardBytes = 16;
constexpr uint32_t kNoiseOffsets = 1 << 16;

// Messages are slices of this, which is quicker than making up each one.
const std::byte* Noise() {
  static const std::vector<uint64_t> noise = [] {
    std::vector<uint64_t> words((kLargestMessage + kNoiseOffsets) / sizeof(uint64_t) + 1);
    std::generate(words.begin(), words.end(), std::mt19937_64(1));
    return words;
  }();
  return reinterpret_cast<const std::byte*>(noise.data());
}

bool StartsWithIndex(const Record& record) {
  return !record.has_immediate && record.length >= kIndexBytes;
}

bool IsScribble(std::span<const std::byte> bytes) {
  return bytes.empty() || (bytes[0] == kScribble &&
                           std::memcmp(bytes.data(), bytes.data() + 1, bytes.size() - 1) == 0);
}

}  // namespace

App::App(World& world, Machine& machine, const Habits& habits)
    : world_(world),
      machine_(machine),
      habits_(habits),
      address_{machine.host(), world.random.Next() | 1},
      endpoint_(&machine.Use().Open(address_.incarnation, *this,
                                    {.confirms = habits.confirms, .owner = habits.owner})) {
  for (uint32_t i = 0; i < habits.buffers; ++i) Post();
}

const Record& App::Send(App& to, uint32_t length, bool immediate) {
  Stream& stream = outgoing_[to.address_.incarnation];
  stream.sender = this;
  stream.receiver = &to;
  to.incoming_[address_.incarnation] = &stream;
  return Submit(to.address_, stream, length, immediate);
}

const Record& App::Send(const Remote& to, uint32_t length) {
  return Submit(to, outgoing_[to.incarnation], length, false);
}

const Record& App::Submit(const Remote& to, Stream& stream, uint32_t length, bool immediate) {
  const uint32_t index = stream.records.size();
  if (!immediate && length < kIndexBytes) {
    immediate = stream.nameless.has_value();
    if (!immediate) stream.nameless = index;
  }
  Record& record = stream.records.emplace_back();
  record.length = length;
  record.has_immediate = immediate;
  if (world_.random.Chance(habits_.tags))
    record.tag = world_.random.Next() << 2 | world_.random.Between(1, 3);
  record.noise_offset = world_.random.Between(0, kNoiseOffsets);
  record.memory.assign(Noise() + record.noise_offset, Noise() + record.noise_offset + length);
  if (StartsWithIndex(record)) std::memcpy(record.memory.data(), &index, kIndexBytes);
  record.sent_at = world_.now();
  sent_.push_back(&record);
  ++outstanding_;
  regions_lent_.insert(next_region_);
  const Message message{.data = record.memory.data(),
                        .length = length,
                        .immediate = immediate ? ~index : 0,
                        .has_immediate = immediate,
                        .tag_kind = static_cast<uint8_t>(record.tag % 4),
                        .user_data = index,
                        .region = next_region_++,
                        .peer = to.incarnation,
                        .tag = record.tag};
  const bool unwritten = habits_.slow_writes != 0 && length > machine_.config().eager_bytes &&
                         !stream.writing && world_.random.Chance(habits_.slow_writes);
  if (unwritten) {
    stream.writing = true;
    Write(to.incarnation, record, record.memory, 0);
    std::ranges::fill(record.memory, kScribble);
  }
  machine_.Use().Send(*endpoint_, to, {&message, 1}, machine_.shared_hint(), unwritten);
  return record;
}

void App::Write(uint64_t to, Record& record, const std::vector<std::byte>& bytes,
                uint32_t written) {
  const Time delay = world_.random.UpTo(world_.random.OneOf<Time>({1us, 100us, 30ms}));
  world_.After(delay, [=, this, &record] {
    if (!open()) return;
    const uint32_t end = std::min(record.length, written + world_.random.Between(1, record.length));
    if (!record.judged()) std::copy_n(&bytes[written], end - written, &record.memory[written]);
    machine_.Use().OnWritten(*endpoint_, to, end);
    outgoing_.at(to).writing = end != record.length;
    if (end != record.length) Write(to, record, bytes, end);
  });
}

std::span<const Host> App::HostsOf(uint64_t incarnation) {
  const auto stream = outgoing_.find(incarnation);
  if (world_.rails == 1 || stream == outgoing_.end() || stream->second.receiver == nullptr)
    return {};
  hosts_.assign(world_.rails, stream->second.receiver->address().host);
  for (uint16_t rail = 0; rail < world_.rails; ++rail)
    hosts_[rail].port = hosts_[rail].gid[3] = rail;
  return hosts_;
}

void App::OnSent(const Message& message, const Verdict& verdict) {
  if (!open()) return world_.Fail("a closed endpoint got a verdict");
  if (regions_lent_.erase(message.region) != 1) return world_.Fail("a second verdict");
  Stream& stream = outgoing_.at(message.peer);
  world_.Check(message.user_data == stream.next_verdict++, "verdicts are out of order");
  Record& record = stream.records.at(message.user_data);
  record.verdict = verdict;
  record.judged_at = world_.now();
  --outstanding_;
  world_.Check(!machine_.rc().Touches(record.memory), "a verdict while a device reads there");
  Retire(std::move(record.memory));

  if (verdict.result == Result::kOk) {
    if (!record.delivered()) return world_.Fail("success for a message that has not arrived");
    world_.Check(record.confirmed || !stream.receiver->habits_.confirms,
                 "success for a message that has not been confirmed");
  } else if (!verdict.maybe_delivered) {
    world_.Check(!record.delivered(), "\"not delivered\" for a message that has arrived");
  }
  if (verdict.result == Result::kRefused) {
    world_.Check(!verdict.maybe_delivered && verdict.detail < record.length &&
                     stream.receiver->refusing_sizes_.contains(verdict.detail),
                 "a refusal does not name a buffer that was too small");
  }
}

Buffer App::Lend(uint32_t length, bool announces, std::optional<uint32_t> claimed_length) {
  const uint64_t region = next_region_++;
  regions_lent_.insert(region);
  Lent& lent = buffers_[region];
  lent = {std::vector<std::byte>(length + kGuardBytes), announces, claimed_length};
  std::fill_n(&lent.memory[length], kGuardBytes, kScribble);
  if (!announces) refusing_sizes_.insert(length);
  return {lent.memory.data(), length, announces, ~region, region};
}

void App::Post() {
  const uint32_t length = world_.random.Between(habits_.smallest_buffer, habits_.largest_buffer);
  machine_.Use().Post(*endpoint_, {{Lend(length, world_.random.Chance(habits_.announces), {})}});
}

void App::Claim() {
  if (announced_.empty()) return world_.Fail("nothing has been announced");
  const uint32_t needed = announced_.front();
  announced_.pop_front();
  const uint32_t length = world_.random.Chance(habits_.short_claims) ? needed - 1 : needed;
  world_.Check(machine_.Use().Claim(*endpoint_, Lend(length, false, needed)),
               "an announcement cannot be claimed");
  if (habits_.unclaims == 0 || !world_.random.Chance(habits_.unclaims)) return;
  Later(8 * world_.weather.latency, [](App& app) { app.machine_.Use().Unclaim(*app.endpoint_); });
}

void App::Confirm(uint32_t count) {
  Transport& transport = machine_.Use();
  if (transport.unconfirmed(*endpoint_) != unconfirmed_.size() + announced_.size()) {
    return world_.Fail("the count of unconfirmed messages is wrong");
  }
  for (uint32_t i = 0; i < count; ++i) {
    unconfirmed_.front()->confirmed = true;
    unconfirmed_.pop_front();
  }
  world_.Check(transport.Confirm(*endpoint_, count), "a message cannot be confirmed");
  world_.Check(!transport.Confirm(*endpoint_, unconfirmed_.size() + 1),
               "more was confirmed than had arrived");
}

void App::OnDelivered(const Remote& sender, std::string_view /*name*/,
                      std::span<const Delivery> deliveries) {
  for (const Delivery& each : deliveries) {
    world_.Check(each.tag_kind == each.tag % 4, "a tag arrived with another kind");
    OnReceived(*each.buffer, {&sender, each.length, each.immediate, each.has_immediate, each.tag},
               each.room);
  }
}

std::byte* App::TakeRoom(uint32_t bytes) {
  if (wire::PagesIn(bytes) > free_pages_) return nullptr;
  free_pages_ -= wire::PagesIn(bytes);
  std::vector<std::byte> memory(bytes + kGuardBytes, kScribble);
  std::byte* room = memory.data();
  rooms_[room] = std::move(memory);
  return room;
}

void App::ReturnRoom(std::byte* room, uint32_t bytes) {
  RetireRoom(room, bytes);
  free_pages_ += wire::PagesIn(bytes);
}

void App::RetireRoom(std::byte* room, uint32_t bytes) {
  auto taken = rooms_.extract(room);
  if (taken.empty()) return world_.Fail("room came back twice");
  world_.Check(taken.mapped().size() == bytes + kGuardBytes &&
                   IsScribble(std::span(taken.mapped()).last(kGuardBytes)),
               "room was overrun");
  Retire(std::move(taken.mapped()));
}

void App::OnReceived(const Buffer& buffer, const Arrival& arrival, std::byte* room) {
  if (!open()) return world_.Fail("a closed endpoint received");
  auto held = buffers_.extract(buffer.region);
  if (held.empty()) return world_.Fail("a buffer came back twice");
  Lent& lent = held.mapped();
  regions_lent_.erase(buffer.region);
  world_.Check(buffer.data == lent.memory.data() && buffer.user_data == ~buffer.region,
               "a buffer came back changed");
  world_.Check(!machine_.rc().Touches(lent.memory), "a buffer came back from under a device");
  world_.Check(IsScribble(std::span(lent.memory).last(kGuardBytes)), "a buffer was overrun");

  if (arrival.result != Result::kOk) {
    world_.Check(lent.claimed_length.has_value(), "a buffer failed that is no claim");
    failed_claims_.push_back(arrival.result);
  } else if (arrival.announcement && lent.claimed_length) {
    world_.Check(habits_.unclaims != 0 && arrival.length == lent.claimed_length,
                 "a claim came back unasked");
    ++unclaimed_;
    announced_.push_front(arrival.length);
    Later(habits_.claim_delay, [](App& app) { app.Claim(); });
  } else if (arrival.announcement) {
    if (!lent.announces || arrival.length <= buffer.length) {
      return world_.Fail("an announcement that nobody asked for");
    }
    ++announcements_;
    announced_.push_back(arrival.length);
    Later(habits_.claim_delay, [](App& app) { app.Claim(); });
  } else {
    world_.Check(lent.claimed_length.value_or(arrival.length) == arrival.length,
                 "a claim got another message than was announced");
    CheckDelivery(room != nullptr ? Buffer{room, arrival.length} : buffer, arrival);
  }
  if (room != nullptr) {
    world_.Check(lent.announces, "a message went to the area in place of being refused");
    RetireRoom(room, arrival.length);
    if (habits_.repost_delay != kNever) {
      world_.After(world_.random.UpTo(habits_.repost_delay),
                   [this, pages = wire::PagesIn(arrival.length)] { free_pages_ += pages; });
    }
  }
  if (!lent.claimed_length) Later(habits_.repost_delay, [](App& app) { app.Post(); });
  Retire(std::move(lent.memory));
}

void App::CheckDelivery(const Buffer& buffer, const Arrival& arrival) {
  const auto found = incoming_.find(arrival.sender->incarnation);
  if (found == incoming_.end() ||
      World::IndexOf(arrival.sender->host) != found->second->sender->machine().index()) {
    return world_.Fail("a message from nobody");
  }
  if (arrival.length > buffer.length) return world_.Fail("a message is larger than its buffer");
  Stream& stream = *found->second;
  uint32_t index = stream.nameless.value_or(UINT32_MAX);
  if (arrival.has_immediate) {
    index = ~arrival.immediate;
  } else if (arrival.length >= kIndexBytes) {
    std::memcpy(&index, buffer.data, kIndexBytes);
  }
  if (index >= stream.records.size()) return world_.Fail("a message that was never sent");

  Record& record = stream.records[index];
  world_.Check(!record.delivered(), "a message arrived twice");
  world_.Check(index >= stream.next_arrival, "messages arrived out of order");
  world_.Check(!record.judged() || record.verdict.maybe_delivered,
               "a message arrived after \"not delivered\"");
  const uint32_t skip = StartsWithIndex(record) ? kIndexBytes : 0;
  world_.Check(arrival.length == record.length && arrival.has_immediate == record.has_immediate &&
                   std::memcmp(buffer.data + skip, Noise() + record.noise_offset + skip,
                               record.length - skip) == 0,
               "a message arrived changed");
  world_.Check(arrival.tag == record.tag, "a message arrived with another tag");
  stream.next_arrival = index + 1;
  record.delivered_at = world_.now();

  if (!habits_.confirms) return;
  unconfirmed_.push_back(&record);
  Later(habits_.confirm_delay, [](App& app) {
    app.Confirm(std::min<size_t>(app.world_.random.Between(1, 3), app.unconfirmed_.size()));
  });
}

void App::Later(Time longest, void (*action)(App&)) {
  if (longest == kNever) return;
  world_.After(world_.random.UpTo(longest), [this, action] {
    if (open()) action(*this);
  });
}

void App::Retire([[maybe_unused]] std::vector<std::byte> memory) {
#ifndef __SANITIZE_ADDRESS__  // Which sees more if the memory is freed.
  if (memory.empty()) return;
  std::memset(memory.data(), std::to_integer<int>(kScribble), memory.size());
  retired_.push_back(std::move(memory));
#endif
}

void App::Close() {
  CheckMemory();
  machine_.Use().Close(*std::exchange(endpoint_, nullptr));
  Abandon();
}

void App::Publish(const std::vector<std::unique_ptr<App>>& others) {
  address_.host = machine_.host();
  for (const auto& other : others) {
    if (other->open()) other->machine_.Use().Redirect(*other->endpoint_, address_, world_.now());
  }
}

void App::Abandon() {
  endpoint_ = nullptr;
  for (Record* record : sent_) Retire(std::move(record->memory));
  for (auto& [region, lent] : buffers_) Retire(std::move(lent.memory));
  buffers_.clear();
}

void App::CheckMemory() {
  for (const auto& memory : retired_) {
    world_.Check(IsScribble(memory), "a buffer was written after the transport gave it back");
  }
  if (!open()) return;
  std::vector<uint64_t> held;
  machine_.Use().ForEachRegion(*endpoint_, [&](uint64_t region) { held.push_back(region); });
  std::sort(held.begin(), held.end());
  world_.Check(std::equal(held.begin(), held.end(), regions_lent_.begin(), regions_lent_.end()),
               "the transport does not hold exactly what it was lent");
}

App& Cluster::AddApp(Machine& machine, const Habits& habits) {
  return *apps_.emplace_back(std::make_unique<App>(*this, machine, habits));
}

App& Cluster::AddApp(const Habits& habits, const Config& config) {
  return AddApp(AddMachine(config), habits);
}

void Cluster::Restart(Machine& machine) {
  for (const auto& app : apps_) {
    if (&app->machine() == &machine) app->Abandon();
  }
  machine.Restart();
}

void Cluster::Settle(Time limit) {
  for (const Time end = now() + limit; const auto& app : apps_) {
    if (RunUntil([&] { return app->outstanding() == 0; }, end - now())) continue;
    return Fail(std::to_string(app->outstanding()) + " messages from host " +
                std::to_string(app->machine().index()) + " got no verdict in time");
  }
}

void Cluster::Finish(Time limit) {
  Settle(limit);
  CheckAllIsForgotten();
  for (const auto& app : apps_) {
    app->CheckMemory();
    Check(!app->open() || !app->lends_room(), "room never came back");
  }
}

}  // namespace rdmad::transport::sim
