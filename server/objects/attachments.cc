#include "server/objects/attachments.h"

#include <fcntl.h>
#include <poll.h>

#include "absl/strings/str_cat.h"
#include "common/os/errors.h"
#include "common/os/unix_socket.h"

namespace rdmad::resources {
namespace {

bool HasHungUp(const os::Descriptor& socket) {
  pollfd events{socket.get(), POLLRDHUP};
  return poll(&events, 1, 0) == 1;
}

absl::Status CheckFree(Object& queue, const std::string& holder) {
  if (holder.empty()) return absl::OkStatus();
  return absl::FailedPreconditionError(
      absl::StrCat(Describe(queue), " is attached by ", holder,
                   ", and rings have one client at a time; close them there first"));
}

absl::Status Share(std::shared_ptr<os::SharedMemory> memory, Attachment& attachment) {
  attachment.file = os::Descriptor::Copy(memory->file.get());
  attachment.memory = std::move(memory);
  return attachment.file.valid() ? absl::OkStatus() : os::LastError("cannot pass a descriptor");
}

}  // namespace

std::string Attachments::HolderOf(const CompletionQueue& queue) const {
  if (queue.holder == 0 || HasHungUp(*queue.engine_socket)) return "";
  return table_.NameOf(queue.holder);
}

std::string Attachments::HolderOf(const QueuePair& queue) const {
  const CompletionQueue& completions = *queue.completions;
  const bool closed = completions.holder == queue.holder && HolderOf(completions).empty();
  return closed ? "" : table_.NameOf(queue.holder);
}

absl::Status Attachments::Reclaim(CompletionQueue& queue) {
  if (queue.holder == 0 || !HolderOf(queue).empty()) return absl::OkStatus();
  if (queue.managed) {
    return absl::FailedPreconditionError(
        Describe(queue) + " belongs to an SDK endpoint that has closed; open another endpoint");
  }
  auto socket = std::make_shared<os::Descriptor>();
  RDMAD_ASSIGN_OR_RETURN(auto ends, os::MakeWakeSockets());
  engine::Engine& engine = engines_[queue.info.engine];
  RDMAD_RETURN_IF_ERROR(engine.Watch(ends.first.get(), queue.cookie));
  std::tie(*socket, queue.client_socket) = std::move(ends);
  engine.Post([cookie = queue.cookie, socket, old = queue.engine_socket](engine::Loop& loop) {
    loop.ReplaceWakeSocket(cookie, socket->get());
  });
  queue.engine_socket = socket;
  for (const auto& [handle, user] : queue.users) {
    if (user->kind() != Kind::kQueuePair) continue;
    OwnerId& holder = static_cast<QueuePair*>(user)->holder;
    if (holder == queue.holder) holder = 0;
  }
  queue.holder = 0;
  return absl::OkStatus();
}

absl::Status Attachments::Use(CompletionQueue& queue) {
  RDMAD_RETURN_IF_ERROR(Reclaim(queue));
  RDMAD_RETURN_IF_ERROR(CheckFree(queue, table_.NameOf(queue.holder)));
  queue.used = true;
  return absl::OkStatus();
}

absl::Status Attachments::Use(QueuePair& queue) {
  RDMAD_RETURN_IF_ERROR(CheckFree(queue, HolderOf(queue)));
  // The client of a completion queue takes all its completions for its own.
  RDMAD_RETURN_IF_ERROR(Use(*queue.completions));
  queue.used = true;
  return absl::OkStatus();
}

absl::StatusOr<Attachment> Attachments::Attach(OwnerId client, Object& object) {
  Attachment attachment;
  if (object.kind() == Kind::kMemoryRegion) {
    RDMAD_RETURN_IF_ERROR(Share(static_cast<Region&>(object).memory, attachment));
  } else if (object.kind() == Kind::kCompletionQueue) {
    RDMAD_RETURN_IF_ERROR(AttachRings(client, static_cast<CompletionQueue&>(object), attachment));
  } else {
    RDMAD_RETURN_IF_ERROR(AttachRings(client, static_cast<QueuePair&>(object), attachment));
  }
  return attachment;
}

absl::Status Attachments::AttachRings(OwnerId client, CompletionQueue& queue,
                                      Attachment& attachment) {
  const bool used = queue.used;
  RDMAD_RETURN_IF_ERROR(Use(queue));
  if (!queue.waiters.empty()) return CheckFree(queue, "a gRPC call that waits on it");
  RDMAD_RETURN_IF_ERROR(Share(queue.ring, attachment));
  queue.wake_event = nullptr;
  queue.holder = client;
  attachment.wake_socket = std::move(queue.client_socket);
  attachment.queue_id = queue.info.shape.id;
  attachment.depth = queue.info.shape.depth;
  if (!used) return absl::OkStatus();
  engines_[queue.info.engine].Post(
      [cookie = queue.cookie](engine::Loop& loop) { loop.completion_queue(cookie).Resume(); });
  return absl::OkStatus();
}

absl::Status Attachments::AttachRings(OwnerId client, QueuePair& queue, Attachment& attachment) {
  RDMAD_RETURN_IF_ERROR(Reclaim(*queue.completions));
  RDMAD_RETURN_IF_ERROR(CheckFree(queue, HolderOf(queue)));
  RDMAD_RETURN_IF_ERROR(Share(queue.rings, attachment));
  queue.holder = client;
  attachment.queue_id = queue.info.shape.id;
  attachment.depth = queue.info.shape.send_depth;
  attachment.receive_depth = queue.info.shape.receive_depth;
  if (!std::exchange(queue.used, true)) return absl::OkStatus();
  engines_[queue.completions->info.engine].Post([handle = queue.info.handle](engine::Loop& loop) {
    if (engine::QueuePair* found = loop.FindQueuePair(handle)) found->Resume();
  });
  return absl::OkStatus();
}

}  // namespace rdmad::resources
