// The objects that a config file declares.
#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "common/address/address_list.h"
#include "common/address/route.h"

namespace rdmad::config {

// Each comes after those that it can be built on.
enum class ObjectKind : uint8_t { kPd, kMr, kCq, kAh, kAv, kQp };
inline constexpr std::array<const char*, 6> kTableNames = {"pd", "mr", "cq", "ah", "av", "qp"};

inline std::string TableName(ObjectKind kind) { return kTableNames[static_cast<size_t>(kind)]; }
std::optional<ObjectKind> KindOfTable(std::string_view name);

struct ObjectId {
  ObjectKind kind = ObjectKind::kPd;
  std::string name;

  void Carry(auto& archive) { archive(kind, name); }
  friend bool operator==(const ObjectId&, const ObjectId&) = default;
  friend bool operator<(const ObjectId& a, const ObjectId& b) {
    return a.kind != b.kind ? a.kind < b.kind : a.name < b.name;
  }
};

// As in: pd "main".
std::string ToString(const ObjectId& id);

struct Attribute {
  enum class Type : uint8_t {
    kText,
    kName,
    kPart,  // The name of an object of the kind that the key is called after.
    kAddress,
    kProtocol,
    kYesOrNo,
    kNumber,
    kSize,   // A number, or a text such as "4k".
    kDepth,  // A size, rounded up to a power of two.
  };

  const char* key;
  Type type;
  uint64_t min = 0;
  uint64_t max = 0;
  bool required = false;
};

// The keys of its table but `name` and `entries`, in the order that they are written.
std::vector<Attribute> AttributesOf(ObjectKind kind);

using Value = std::variant<uint64_t, std::string>;
using Values = std::map<std::string, Value, std::less<>>;

struct Declaration {
  // Empty or unset if the key is absent.
  std::string Text(std::string_view key) const;
  std::optional<uint64_t> Number(std::string_view key) const;

  RouteOptions route() const;
  std::vector<ObjectId> parts() const;
  // Of an earlier declaration, a transition needs only the entries.
  void Carry(auto& archive) { archive(entries); }

  Values values;  // An address handle's `lid` and `protocol` are part of its `gid`.
  std::vector<NamedAddress> entries;
  std::string origin;  // The file and line, to start an error with.
};

using Declarations = std::map<ObjectId, Declaration>;

// The inverse of Declaration::route.
Values ValuesOf(const RouteOptions& options);
// The `gid` of an address handle: only what decides its route.
std::string DestinationText(const Address& destination);

// Tables alone, so that it can be appended to a file.
std::string ToToml(const Declarations& objects);

}  // namespace rdmad::config
