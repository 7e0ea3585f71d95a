// Who is the client of a queue's rings: the one program that has them mapped, or else the daemon's
// own calls. Control thread only.
#pragma once

#include "server/objects/object_table.h"

namespace rdmad::resources {

// What a client needs to map an object.
struct Attachment {
  std::shared_ptr<os::SharedMemory> memory;
  os::Descriptor file;
  os::Descriptor wake_socket;  // A completion queue's.
  uint32_t queue_id = 0;
  uint32_t depth = 0;
  uint32_t receive_depth = 0;
};

class Attachments {
 public:
  Attachments(engine::EngineGroup& engines, const ObjectTable& table)
      : engines_(engines), table_(table) {}

  // The client may map it once the engines have run what this posts.
  absl::StatusOr<Attachment> Attach(OwnerId client, Object& object);

  // Empty if no program has the rings.
  std::string HolderOf(const CompletionQueue& queue) const;
  std::string HolderOf(const QueuePair& queue) const;

  // For the daemon's own calls. They fail while a program has the rings.
  absl::Status Use(CompletionQueue& queue);
  absl::Status Use(QueuePair& queue);

 private:
  // Takes the rings back from a client that has closed them, or has gone.
  absl::Status Reclaim(CompletionQueue& queue);
  absl::Status AttachRings(OwnerId client, CompletionQueue& queue, Attachment& attachment);
  absl::Status AttachRings(OwnerId client, QueuePair& queue, Attachment& attachment);

  engine::EngineGroup& engines_;
  const ObjectTable& table_;
};

}  // namespace rdmad::resources
