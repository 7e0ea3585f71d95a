#pragma once

#include "common/os/snapshot.h"
#include "server/declared/transition.h"
#include "server/endpoints/endpoints.h"
#include "server/endpoints/owners.h"
#include "server/rpc/attach_server.h"
#include "server/rpc/directory_host.h"

namespace rdmad::handover {

// The parts of a daemon that have something to hand over.
struct State {
  // All but the engines. Each part comes after those that it is built on.
  absl::Status Carry(os::Snapshot& snapshot, declared::State& declared) const {
    absl::Status objects;
    snapshot.Section(true, [&] {
      snapshot(resources.keyring(), owners);
      objects = resources.succession().Carry(snapshot);
      if (!objects.ok()) return;
      snapshot(endpoints, declared, directory);
      attach.Carry(snapshot);
    });
    return objects.ok() ? snapshot.status() : objects;
  }

  resources::Resources& resources;
  rpc::DirectoryHost& directory;
  endpoints::Owners& owners;
  endpoints::Endpoints& endpoints;
  rpc::AttachServer& attach;
};

}  // namespace rdmad::handover
