#include "common/config/object_tables.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "common/base/status.h"
#include "common/base/text.h"
#include "common/config/entry_index.h"
#include "common/config/object_values.h"
#include "common/config/text_file.h"

namespace rdmad::config {
namespace {

// Takes the kinds in their order, so that an object's parts are known when it is read.
class ObjectReader {
 public:
  explicit ObjectReader(const std::string& path) : path_(path) {}

  absl::Status ReadTables(ObjectKind kind, const Entry& tables) {
    const std::string shape =
        "this takes a list of objects; start each with the line [[" + TableName(kind) + "]]";
    if (!tables.value().is_array()) return tables.Error(shape);
    for (const Entry& table : tables.Items()) {
      if (!table.value().is_table()) return table.Error(shape);
      RDMAD_RETURN_IF_ERROR(ReadTable(kind, table));
    }
    return absl::OkStatus();
  }

  absl::StatusOr<Declarations> Finish() {
    std::map<std::string, uint64_t> committed;  // By completion queue.
    for (auto& [id, object] : objects_) {
      RDMAD_RETURN_IF_ERROR(CheckEntries(object.entries));
      if (id.kind != ObjectKind::kQp) continue;
      RDMAD_RETURN_IF_ERROR(CheckQueuePair(id, object, committed[object.Text("cq")]));
    }
    return std::move(objects_);
  }

 private:
  absl::Status ReadTable(ObjectKind kind, const Entry& table) {
    ObjectId id{kind};
    Declaration object{.origin = Place(path_, table.line())};
    const std::vector<Attribute> attributes = AttributesOf(kind);
    for (const Entry& field : table.Fields()) {
      RDMAD_RETURN_IF_ERROR(ReadField(field, attributes, id, object));
    }
    if (id.name.empty()) return table.Error("the object has no name; add name = \"NAME\"");
    for (const Attribute& attribute : attributes) {
      if (!attribute.required || object.values.contains(attribute.key)) continue;
      return table.Error(absl::StrCat(ToString(id), " has no `", attribute.key, "`; add that key"));
    }
    if (kind == ObjectKind::kAh) RDMAD_RETURN_IF_ERROR(table.Locate(FoldDestination(object)));
    const auto earlier = objects_.find(id);
    if (earlier != objects_.end()) return Merge(id, table, object, earlier->second);
    objects_.emplace(std::move(id), std::move(object));
    return absl::OkStatus();
  }

  absl::Status ReadField(const Entry& field, const std::vector<Attribute>& attributes, ObjectId& id,
                         Declaration& object) const {
    if (field.key() == "name") {
      RDMAD_ASSIGN_OR_RETURN(id.name, field.Text());
      return field.Locate(ValidateName("name", id.name));
    }
    if (field.key() == "entries" && id.kind == ObjectKind::kAv) {
      RDMAD_ASSIGN_OR_RETURN(object.entries, ReadEntries(field));
      return absl::OkStatus();
    }
    std::vector<std::string> keys = {"name"};
    for (const Attribute& attribute : attributes) {
      keys.emplace_back(attribute.key);
      if (attribute.key != field.key()) continue;
      RDMAD_ASSIGN_OR_RETURN(object.values[attribute.key], ReadValue(field, attribute));
      const std::optional<ObjectKind> part = KindOfTable(field.key());
      return part ? CheckDeclared(field, {*part, object.Text(field.key())}) : absl::OkStatus();
    }
    if (id.kind == ObjectKind::kAv) keys.emplace_back("entries");
    return field.Error("[[" + TableName(id.kind) + "]] has no such key; " +
                       SuggestInTable(field.key(), keys));
  }

  absl::Status CheckDeclared(const Entry& field, const ObjectId& part) const {
    if (objects_.contains(part)) return absl::OkStatus();
    std::vector<std::string> names;
    for (const auto& [id, object] : objects_) {
      if (id.kind == part.kind) names.push_back(id.name);
    }
    return field.Error(absl::StrCat("the file declares no ", ToString(part), "; add a [[",
                                    TableName(part.kind), "]] of that name",
                                    names.empty() ? "" : ", or " + Suggest(part.name, names)));
  }

  static absl::Status FoldDestination(Declaration& object) {
    Address address;
    if (object.values.contains("gid")) {
      RDMAD_ASSIGN_OR_RETURN(address, ParseLabelledAddress(object.Text("gid")));
    } else if (!object.values.contains("lid")) {
      return absl::InvalidArgumentError(
          "the destination is missing; add `gid`, or on InfiniBand `lid`");
    }
    address.lid = object.Number("lid").value_or(address.lid);
    const std::string protocol = object.Text("protocol");
    if (protocol == "v1") address.protocol = Protocol::kRoceV1;
    if (protocol == "v2") address.protocol = Protocol::kRoceV2;
    if (protocol == "ib") address.protocol = Protocol::kInfiniBand;
    object.values.erase("lid");
    object.values.erase("protocol");
    object.values["gid"] = DestinationText(address);
    return ValidatePort(address);
  }

  // An export that is appended to the file repeats what the file declares.
  static absl::Status Merge(const ObjectId& id, const Entry& table, const Declaration& later,
                            Declaration& earlier) {
    for (const auto& [key, value] : later.values) {
      if (earlier.values.try_emplace(key, value).first->second == value) continue;
      return table.Error(absl::StrCat(ToString(id), " is declared with another `", key, "` in ",
                                      earlier.origin, "; remove or rename one of the two"));
    }
    earlier.entries.insert(earlier.entries.end(), later.entries.begin(), later.entries.end());
    return absl::OkStatus();
  }

  // Drops repeats.
  absl::Status CheckEntries(std::vector<NamedAddress>& entries) const {
    std::vector<NamedAddress> distinct;
    EntryIndex index;
    for (const NamedAddress& entry : entries) {
      const auto refuse = [&](absl::string_view why) {
        return absl::InvalidArgumentError(
            absl::StrCat(Place(path_, entry.line), ", key \"entries\": ", why));
      };
      absl::Status valid = ValidateDestination(entry.address);
      valid.Update(ValidateClientQkey(entry.address.qkey));
      if (!valid.ok()) return refuse(valid.message());
      if (const NamedAddress* rival = index.Rival(entry)) {
        if (SameEntry(*rival, entry)) continue;
        return refuse(absl::StrCat(ToString(entry), " has the name or queue pair of ",
                                   ToString(*rival), " on line ", rival->line,
                                   "; remove one of the two"));
      }
      if (distinct.size() == kMaxVectorEntries) {
        return refuse(absl::StrCat("more than ", kMaxVectorEntries, "; use a second vector"));
      }
      index.Add(entry);
      distinct.push_back(entry);
    }
    entries = std::move(distinct);
    return absl::OkStatus();
  }

  absl::Status CheckQueuePair(const ObjectId& id, const Declaration& queue,
                              uint64_t& committed) const {
    const ObjectId vector{ObjectKind::kAv, queue.Text("av")};
    if (!vector.name.empty() && objects_.at(vector).Text("pd") != queue.Text("pd")) {
      return absl::InvalidArgumentError(
          absl::StrCat(queue.origin, ", key \"av\": ", ToString(id), " and ", ToString(vector),
                       " are in different protection domains; give both the same `pd`"));
    }
    constexpr uint64_t kQueueDepth = 256;
    constexpr uint64_t kCompletionDepth = 1024;
    committed += queue.Number("send_depth").value_or(kQueueDepth) +
                 queue.Number("receive_depth").value_or(kQueueDepth);
    const ObjectId completions{ObjectKind::kCq, queue.Text("cq")};
    const uint64_t depth = objects_.at(completions).Number("depth").value_or(kCompletionDepth);
    if (committed <= depth) return absl::OkStatus();
    return absl::InvalidArgumentError(absl::StrCat(
        queue.origin, ", key \"cq\": with ", ToString(id), ", the queue pairs of ",
        ToString(completions), " can have ", committed, " requests outstanding, and its depth is ",
        depth, "; raise its `depth`, or lower theirs"));
  }

  const std::string& path_;
  Declarations objects_;
};

}  // namespace

absl::StatusOr<Declarations> ReadObjects(const std::string& path, const toml::table& file) {
  ObjectReader reader(path);
  for (size_t kind = 0; kind < kTableNames.size(); ++kind) {
    const toml::node* tables = file.get(kTableNames[kind]);
    if (tables == nullptr) continue;
    RDMAD_RETURN_IF_ERROR(
        reader.ReadTables(static_cast<ObjectKind>(kind), Entry(path, kTableNames[kind], *tables)));
  }
  return reader.Finish();
}

}  // namespace rdmad::config
