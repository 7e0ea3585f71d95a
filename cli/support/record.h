// A command's result, which can be printed as JSON or for people.
#pragma once

#include <concepts>
#include <cstddef>
#include <string>
#include <vector>

namespace google::protobuf {
class FieldDescriptor;
class Message;
}  // namespace google::protobuf

namespace rdmad::cli {

class Listing;

// Named values, in the order in which they were added.
class Record {
 public:
  Record() = default;
  explicit Record(const google::protobuf::Message& message) { AddFields(message); }

  // Adds every field, zero values too. 64-bit fields are numbers, apart from the random ones
  // (incarnation and epoch), which JSON readers would round. Enums are lower-case words, and bytes
  // are base64. The fields of `address`, and of an address handle's `route`, join the top level.
  // A member's `host` means nothing outside the daemons, and is left out.
  Record& AddFields(const google::protobuf::Message& message);

  Record& Add(const std::string& key, const std::string& value);
  Record& Add(const std::string& key, double value);
  template <std::integral Integer>
  Record& Add(const std::string& key, Integer value) {
    if constexpr (std::same_as<Integer, bool>) {
      return Put({key, value ? "true" : "false", value ? "yes" : "no"});
    } else {
      return AddInteger(key, std::to_string(value));
    }
  }
  Record& Add(const std::string& key, const std::vector<std::string>& values);
  Record& Add(const std::string& key, const Record& value);
  Record& Add(const std::string& key, const Listing& value);
  Record& AddNull(const std::string& key);

  // One object, with no line end.
  std::string Json() const;
  // A line for each value, and an indented block for each record or listing.
  std::string Text() const;
  // One value as Text() shows it; "-" if it is empty or missing.
  std::string Cell(const std::string& key) const;

 private:
  struct Field {
    std::string key;
    std::string json;
    std::string text;  // A block if it ends with a line end.
  };

  Record& Put(Field field);
  Record& AddInteger(const std::string& key, const std::string& digits);
  void AddField(const google::protobuf::Message& message,
                const google::protobuf::FieldDescriptor& field);
  void AddValue(const std::string& key, const google::protobuf::Message& message,
                const google::protobuf::FieldDescriptor& field, int index);

  std::vector<Field> fields_;
};

// Many records: a JSON array, or a table of some of their values. It keeps only what will be
// printed, since there can be a million.
class Listing {
 public:
  // An optional column comes last, and only if some record has a value for it.
  Listing(bool json, std::vector<std::string> columns,
          const std::vector<std::string>& optional_columns = {});

  void Add(const Record& record);

  bool json() const { return json_; }
  size_t size() const { return size_; }
  std::string Render() const;

 private:
  bool json_;
  std::vector<std::string> columns_;
  size_t fixed_columns_;
  size_t size_ = 0;
  std::string objects_;
  std::vector<std::string> cells_;  // Row by row.
};

// Escapes what a terminal would act on.
std::string Printable(const std::string& text);

}  // namespace rdmad::cli
