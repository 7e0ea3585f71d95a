// group list, show, watch, wait and join.
#include <poll.h>

#include <algorithm>
#include <array>
#include <memory>
#include <span>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "cli/arguments.h"
#include "cli/commands.h"
#include "cli/context.h"
#include "cli/streaming.h"
#include "cli/support/stop_watcher.h"
#include "common/base/text.h"
#include "rdmad/addresses.h"

namespace rdmad::cli {
namespace {

using Directory = v1::Directory::Stub;

Listing NewMemberListing(const Context& context) {
  return context.NewListing({"name", "gid", "qpn", "qkey", "mtu", "node"},
                            {"owner", "ports", "problem"});
}

// Such as "10.0.0.1 (left), 10.0.1.1".
std::string PortsText(const v1::Member& member) {
  return absl::StrJoin(member.ports(), ", ", [](std::string* out, const v1::Member::Port& port) {
    absl::StrAppend(out, ToString(FromMessage(port.address()).gid),
                    port.rail().empty() ? "" : " (" + port.rail() + ")");
  });
}

void AddMember(Listing& listing, const v1::Member& member) {
  Record record;
  if (!listing.json()) record.Add("ports", PortsText(member));  // A table shows the first of a key.
  listing.Add(record.AddFields(member));
}

template <typename Visit>
absl::Status ForEachMember(const Client& client, const std::string& group, Visit visit) {
  v1::ListMembersRequest request;
  request.set_group(group);
  return client.ForEachPage(&Directory::ListMembers, request, [&](const auto& page) {
    for (const v1::Member& member : page.members()) visit(member);
  });
}

absl::Status ListGroups(const Context& context) {
  RDMAD_ASSIGN_OR_RETURN(const Client client, context.ConnectAsOperator());
  Listing groups = context.NewListing({"name", "members"});
  RDMAD_RETURN_IF_ERROR(
      client.ForEachPage(&Directory::ListGroups, v1::ListRequest(), [&](const auto& page) {
        for (const auto& group : page.groups()) groups.Add(Record(group));
      }));
  return context.Print("groups", groups);
}

absl::Status ShowGroup(const Context& context, const std::string& group) {
  RDMAD_RETURN_IF_ERROR(ValidateName("group name", group));
  RDMAD_ASSIGN_OR_RETURN(const Client client, context.ConnectAsOperator());
  Listing members = NewMemberListing(context);
  RDMAD_RETURN_IF_ERROR(
      ForEachMember(client, group, [&](const v1::Member& member) { AddMember(members, member); }));
  if (members.size() == 0 && !context.json()) {
    Note("group " + group +
         " has no members that you can see; `rdmactl group list` shows those that have, and a "
         "[[groups]] rule in the config shares other owners'");
  }
  return context.Print("members", members);
}

std::string ChangeText(const v1::WatchResponse::Change& change) {
  const v1::Member& member = change.member();
  std::string text = absl::StrCat(member.name(), " ", ToString(FromMessage(member.address())));
  if (change.lapsed()) text += " lapsed";
  if (!member.ports().empty()) absl::StrAppend(&text, " ports: ", PortsText(member));
  if (!member.problem().empty()) absl::StrAppend(&text, " problem: ", member.problem());
  return Printable(text);
}

std::string EventLines(const Context& context, const v1::WatchResponse& response) {
  std::string lines;
  const auto add = [&](const std::string& event, const v1::WatchResponse::Change* change) {
    if (context.json()) {
      Record record;
      record.Add("event", event).AddFields(response.cursor());
      if (change != nullptr) record.AddFields(change->member()).Add("lapsed", change->lapsed());
      lines += record.Json();
    } else {
      lines += change != nullptr ? event + " " + ChangeText(*change) : event;
    }
    lines += '\n';
  };
  if (response.snapshot_begin()) add("snapshot_begin", nullptr);
  for (const v1::WatchResponse::Change& change : response.changes()) {
    add(change.kind() == v1::WatchResponse::Change::KIND_LEFT ? "left" : "joined", &change);
  }
  if (response.snapshot_end()) add("snapshot_end", nullptr);
  return lines;
}

absl::Status WatchGroup(const Context& context, const std::string& group) {
  RDMAD_RETURN_IF_ERROR(ValidateName("group name", group));
  RDMAD_ASSIGN_OR_RETURN(const Client client, context.ConnectAsOperator());
  std::stop_source stop;
  RDMAD_ASSIGN_OR_RETURN(const auto watcher,
                         StopWatcher::Start(StopWatcher::Watch::kSignalsAndClosedOutput,
                                            [&] { stop.request_stop(); }));
  v1::WatchRequest request;
  request.set_group(group);
  const auto print = [&](const v1::WatchResponse& response) -> absl::StatusOr<bool> {
    RDMAD_RETURN_IF_ERROR(Write(EventLines(context, response)));
    return true;
  };
  RDMAD_RETURN_IF_ERROR(ReadStream(client, stop.get_token(), &Directory::Watch, request, print));
  // A watch has no end of its own.
  return stop.stop_requested() ? absl::OkStatus() : client.DaemonGoneError();
}

struct WaitArguments {
  std::string group;
  std::optional<uint64_t> members;
  std::vector<std::string> names;
  std::optional<double> timeout;
};

// Says what is missing. A timeout of 0 ends before the daemon is asked, so nothing may be.
absl::StatusOr<uint64_t> LookAfterTimeout(const Client& client, const WaitArguments& arguments) {
  uint64_t count = 0;
  absl::flat_hash_set<std::string> missing(arguments.names.begin(), arguments.names.end());
  RDMAD_RETURN_IF_ERROR(ForEachMember(client, arguments.group, [&](const v1::Member& member) {
    ++count;
    missing.erase(member.name());
  }));
  const uint64_t wanted = arguments.members.value_or(0);
  if (count >= wanted && missing.empty()) return count;
  return absl::DeadlineExceededError(
      absl::StrCat("timed out: group ", arguments.group,
                   count < wanted ? absl::StrCat(" has ", count, " of ", wanted, " members")
                                  : " lacks " + *std::min_element(missing.begin(), missing.end()),
                   "; start the others, or raise --timeout (other owners' members count only under "
                   "a [[groups]] rule)"));
}

absl::Status WaitForGroup(const Context& context, const WaitArguments& arguments) {
  if (!arguments.members && arguments.names.empty()) {
    return UsageError("there is nothing to wait for; give --members N or --name NAME");
  }
  RDMAD_RETURN_IF_ERROR(ValidateName("group name", arguments.group));
  v1::WaitRequest request;
  request.set_group(arguments.group);
  request.set_members(arguments.members.value_or(0));
  for (const std::string& name : arguments.names) {
    RDMAD_RETURN_IF_ERROR(ValidateName("member name", name));
    request.add_names(name);
  }
  RDMAD_ASSIGN_OR_RETURN(const Client client, context.ConnectAsOperator());
  const auto response = client.Call(&Directory::Wait, request, AfterSeconds(arguments.timeout));
  if (!response.ok() && !absl::IsDeadlineExceeded(response.status())) return response.status();
  RDMAD_ASSIGN_OR_RETURN(const uint64_t members,
                         response.ok() ? response->members() : LookAfterTimeout(client, arguments));
  return context.Print(Record().Add("group", arguments.group).Add("members", members));
}

struct JoinArguments {
  std::string path;
  std::string address;
  std::string file;
  std::string blob;
};

absl::StatusOr<std::vector<NamedAddress>> ReadMembers(const JoinArguments& arguments,
                                                      const std::string& name) {
  if (name.empty() && !arguments.file.empty()) {
    return ReadAddressList(arguments.file, Names::kRequired);
  }
  if (name.empty() || arguments.address.empty()) {
    return UsageError("give GROUP/NAME with --address TEXT, or GROUP with --file FILE");
  }
  RDMAD_ASSIGN_OR_RETURN(const Address address, ParseLabelledAddress(arguments.address));
  return std::vector<NamedAddress>{{name, address, 0}};
}

// Several members that join together or not at all.
class Membership {
 public:
  Membership(const Client& client, std::string group) : client_(client), group_(std::move(group)) {}

  // The session's end would do it too, but only after this process has gone.
  ~Membership() {
    pollfd session{client_.session_descriptor(), 0};
    if (poll(&session, 1, 0) > 0) return;  // It has ended, and the daemon may be out of reach.
    for (const v1::LeaveRequest& request : leaves_) {
      if (!client_.Call(&Directory::Leave, request).ok()) break;
    }
  }

  absl::Status Join(std::span<const NamedAddress> members, const std::string& blob,
                    Listing& joined) {
    if (members.size() > 1) RDMAD_RETURN_IF_ERROR(CheckBeforehand(members));
    for (size_t start = 0; start < members.size() && failures_.count() == 0; start += kBatchSize) {
      const auto batch = members.subspan(start, std::min(kBatchSize, members.size() - start));
      RDMAD_RETURN_IF_ERROR(JoinBatch(batch, blob, joined));
    }
    if (failures_.count() == 0) return absl::OkStatus();
    return absl::UnknownError(
        absl::StrCat(failures_.count(), " of ", members.size(), " failed, so no member was added"));
  }

  // Fails if another has taken a name during an outage. Each call looks at the next few.
  absl::Status CheckNames() {
    constexpr size_t kNamesAtOnce = 16;
    for (size_t i = 0; i < std::min(kNamesAtOnce, names_.size()); ++i) {
      const auto& [name, incarnation] = names_[next_check_++ % names_.size()];
      const absl::StatusOr<v1::Member> holder = Resolve(name);
      if (!holder.ok()) break;
      if (holder->address().incarnation() == incarnation) continue;
      return absl::AlreadyExistsError(
          absl::StrCat("another program took the name ", group_, "/", name,
                       " while the daemon was cut off from "
                       "the directory; stop one of the two, or choose another name"));
    }
    return absl::OkStatus();
  }

 private:
  absl::StatusOr<v1::Member> Resolve(const std::string& name) const {
    v1::ResolveRequest request;
    request.set_group(group_);
    request.set_name(name);
    return client_.Call(&Directory::Resolve, request, After(std::chrono::seconds(1)));
  }

  void Refuse(const NamedAddress& member, const absl::Status& status) {
    failures_.Add(member.line == 0 ? member.name : absl::StrCat("line ", member.line), status);
  }

  // Finds the likely failures, so that watchers do not see the rest come and go.
  absl::Status CheckBeforehand(std::span<const NamedAddress> members) {
    absl::flat_hash_map<std::string, const NamedAddress*> by_name;
    for (const NamedAddress& member : members) {
      if (const auto [first, fresh] = by_name.emplace(member.name, &member); !fresh) {
        Refuse(member, absl::AlreadyExistsError(
                           absl::StrCat(member.name, " is also on line ", first->second->line,
                                        "; give each member a name of its own")));
      } else if (const absl::Status valid = ValidateDestination(member.address); !valid.ok()) {
        Refuse(member, valid);
        by_name.erase(first);
      }
    }
    return ForEachMember(client_, group_, [&](const v1::Member& present) {
      if (const auto wanted = by_name.find(present.name()); wanted != by_name.end()) {
        // An admin is shown other owners' members too, whose names it can have as well.
        if (!present.owner().empty() && !Resolve(present.name()).ok()) return;
        Refuse(*wanted->second, absl::AlreadyExistsError(absl::StrCat(
                                    group_, "/", present.name(), " is taken, on node ",
                                    present.node(), "; stop its owner, or use another name")));
      }
    });
  }

  absl::Status JoinBatch(std::span<const NamedAddress> batch, const std::string& blob,
                         Listing& joined) {
    v1::JoinRequest request;
    request.set_group(group_);
    for (const NamedAddress& wanted : batch) {
      v1::Member& member = *request.add_members();
      member.set_name(wanted.name);
      member.set_blob(blob);
      *member.mutable_address() = ToMessage(wanted.address);
    }
    RDMAD_ASSIGN_OR_RETURN(const v1::JoinResponse response,
                           client_.Call(&Directory::Join, request));
    v1::LeaveRequest& leave = leaves_.emplace_back();
    leave.set_group(group_);
    for (int i = 0; i < response.results_size(); ++i) {
      const v1::JoinResponse::Result& result = response.results(i);
      if (const absl::Status status = ToStatus(result.status()); !status.ok()) {
        Refuse(batch[i], status);
        continue;
      }
      AddMember(joined, result.member());
      names_.emplace_back(result.member().name(), result.member().address().incarnation());
      leave.add_members()->set_name(result.member().name());
    }
    return absl::OkStatus();
  }

  const Client& client_;
  std::string group_;
  std::vector<v1::LeaveRequest> leaves_;
  std::vector<std::pair<std::string, uint64_t>> names_;  // With their incarnations.
  size_t next_check_ = 0;
  FailureNotes failures_;
};

absl::Status JoinGroup(const Context& context, const JoinArguments& arguments) {
  RDMAD_ASSIGN_OR_RETURN(const MemberPath path, ParseMemberPath(arguments.path));
  RDMAD_ASSIGN_OR_RETURN(const auto members, ReadMembers(arguments, path.name));
  RDMAD_ASSIGN_OR_RETURN(const Client client, context.ConnectWithSession());
  Membership membership(client, path.group);
  Listing joined = NewMemberListing(context);
  RDMAD_RETURN_IF_ERROR(membership.Join(members, arguments.blob, joined));

  RDMAD_ASSIGN_OR_RETURN(const auto stop, StopWatcher::Start(StopWatcher::Watch::kSignals));
  RDMAD_RETURN_IF_ERROR(context.Print("members", joined));
  Note(absl::StrCat(members.size(), " joined ", path.group, "; stop this command to leave"));
  std::array<pollfd, 2> watched{{{stop->descriptor(), POLLIN}, {client.session_descriptor(), 0}}};
  constexpr int kBetweenChecksMs = 2000;
  while (TEMP_FAILURE_RETRY(poll(watched.data(), watched.size(), kBetweenChecksMs)) == 0)
    RDMAD_RETURN_IF_ERROR(membership.CheckNames());
  return watched[0].revents != 0 ? absl::OkStatus() : client.DaemonGoneError();
}

void AddForOneGroup(Command command, const Context& context,
                    absl::Status (*action)(const Context&, const std::string&)) {
  auto group = std::make_shared<std::string>();
  command.Text("GROUP", *group, "The group's name").Required();
  command.Run([&context, action, group] { return action(context, *group); });
}

}  // namespace

void AddGroupCommands(Command root, const Context& context) {
  const Command group = root.Add("group", "Groups of named addresses, in the directory");
  group.Add("list", "List the groups").Run([&context] { return ListGroups(context); });
  AddForOneGroup(group.Add("show", "List a group's members"), context, ShowGroup);
  AddForOneGroup(group.Add("watch", "Print the members, then each change, until stopped"), context,
                 WatchGroup);

  const Command wait = group.Add("wait", "Wait until a group has its members");
  auto waiting = std::make_shared<WaitArguments>();
  wait.Text("GROUP", waiting->group, "The group's name").Required();
  wait.Number("--members", waiting->members, "At least this many");
  wait.Texts("--name", waiting->names, "This one among them; repeatable");
  wait.Seconds("--timeout", waiting->timeout, "Fail after this long (default: never)");
  wait.Run([&context, waiting] { return WaitForGroup(context, *waiting); });

  const Command join = group.Add("join", "Add members, which stay while this command runs");
  auto joining = std::make_shared<JoinArguments>();
  join.Text("GROUP", joining->path, "GROUP/NAME with --address, or GROUP with --file").Required();
  const Option address =
      join.Text("--address", joining->address, "In any form that `address parse` reads");
  join.Text("--file", joining->file, "Lines of a name, then an address; all join, or none")
      .Excludes(address);
  join.Text("--blob", joining->blob, "Up to 1,024 bytes to publish with each member");
  join.Run([&context, joining] { return JoinGroup(context, *joining); });
}

}  // namespace rdmad::cli
