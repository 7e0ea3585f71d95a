#include "cli/support/record.h"

#include <google/protobuf/descriptor.h>
#include <google/protobuf/message.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"

namespace rdmad::cli {
namespace {

using google::protobuf::FieldDescriptor;
using google::protobuf::Message;

constexpr int kSingular = -1;
constexpr size_t kGap = 2;  // Between columns.

std::string JsonString(const std::string& text) {
  std::string json = "\"";
  for (const char c : text) {
    if (absl::ascii_iscntrl(c)) {
      absl::StrAppendFormat(&json, "\\u%04x", c);
    } else {
      if (c == '"' || c == '\\') json += '\\';
      json += c;
    }
  }
  return json + '"';
}

// PROTOCOL_ROCE_V2 becomes roce_v2.
std::string EnumWord(const std::string& name) {
  return absl::AsciiStrToLower(name.substr(name.find('_') + 1));
}

bool JoinsTopLevel(const FieldDescriptor& field) {
  return field.message_type() != nullptr &&
         (field.name() == "address" || field.full_name() == "rdmad.v1.AddressHandle.route");
}

void AppendPadded(std::string& line, const std::string& cell, size_t width) {
  line.append(cell).append(width + kGap - cell.size(), ' ');
}

}  // namespace

std::string Printable(const std::string& text) {
  std::string shown;
  for (const char c : text) {
    if (absl::ascii_isprint(c)) {
      shown += c;
    } else {
      absl::StrAppendFormat(&shown, "\\x%02x", static_cast<unsigned char>(c));
    }
  }
  return shown;
}

Record& Record::Put(Field field) {
  fields_.push_back(std::move(field));
  return *this;
}

Record& Record::Add(const std::string& key, const std::string& value) {
  return Put({key, JsonString(value), Printable(value)});
}

Record& Record::Add(const std::string& key, double value) {
  if (!std::isfinite(value)) return AddNull(key);
  return Put({key, absl::StrFormat("%.12g", value), absl::StrFormat("%.2f", value)});
}

Record& Record::AddInteger(const std::string& key, const std::string& digits) {
  const bool hex =
      key.ends_with("qpn") || key == "qkey" || key == "pkey";  // As other tools print them.
  return Put({key, digits, hex ? absl::StrCat("0x", absl::Hex(std::stoull(digits))) : digits});
}

Record& Record::Add(const std::string& key, const std::vector<std::string>& values) {
  std::vector<std::string> quoted(values.size());
  std::transform(values.begin(), values.end(), quoted.begin(), JsonString);
  return Put({key, "[" + absl::StrJoin(quoted, ",") + "]", Printable(absl::StrJoin(values, "; "))});
}

Record& Record::Add(const std::string& key, const Record& value) {
  return Put({key, value.Json(), value.Text()});
}

Record& Record::Add(const std::string& key, const Listing& value) {
  if (value.json()) return Put({key, value.Render(), ""});
  return Put({key, "null", value.size() == 0 ? "" : value.Render()});
}

Record& Record::AddNull(const std::string& key) { return Put({key, "null", ""}); }

Record& Record::AddFields(const Message& message) {
  for (int i = 0; i < message.GetDescriptor()->field_count(); ++i) {
    AddField(message, *message.GetDescriptor()->field(i));
  }
  return *this;
}

void Record::AddField(const Message& message, const FieldDescriptor& field) {
  if (field.full_name() == "rdmad.v1.Member.host") return;
  const google::protobuf::Reflection& reflection = *message.GetReflection();
  if (JoinsTopLevel(field)) {
    AddFields(reflection.GetMessage(message, &field));
  } else if (field.is_map()) {
    std::map<std::string, const Message*> sorted;
    for (int i = 0; i < reflection.FieldSize(message, &field); ++i) {
      const Message& pair = reflection.GetRepeatedMessage(message, &field, i);
      sorted[pair.GetReflection()->GetString(pair, field.message_type()->map_key())] = &pair;
    }
    Record values;
    for (const auto& [key, pair] : sorted) {
      values.AddValue(key, *pair, *field.message_type()->map_value(), kSingular);
    }
    Add(std::string(field.name()), values);
  } else if (field.is_repeated()) {
    Record items;
    for (int i = 0; i < reflection.FieldSize(message, &field); ++i) {
      items.AddValue(std::to_string(i), message, field, i);
    }
    const auto json = [](std::string* out, const Field& item) { *out += item.json; };
    Put({std::string(field.name()), "[" + absl::StrJoin(items.fields_, ",", json) + "]",
         items.Text()});
  } else if (field.message_type() != nullptr && !reflection.HasField(message, &field)) {
    AddNull(std::string(field.name()));
  } else {
    AddValue(std::string(field.name()), message, field, kSingular);
  }
}

void Record::AddValue(const std::string& key, const Message& message, const FieldDescriptor& field,
                      int index) {
  const google::protobuf::Reflection& reflection = *message.GetReflection();
#define RDMAD_GET(Type)                                       \
  (index == kSingular ? reflection.Get##Type(message, &field) \
                      : reflection.GetRepeated##Type(message, &field, index))
  switch (field.cpp_type()) {
    case FieldDescriptor::CPPTYPE_INT32:
      Add(key, RDMAD_GET(Int32));
      break;
    case FieldDescriptor::CPPTYPE_INT64:
      Add(key, RDMAD_GET(Int64));
      break;
    case FieldDescriptor::CPPTYPE_UINT32:
      Add(key, RDMAD_GET(UInt32));
      break;
    case FieldDescriptor::CPPTYPE_UINT64:
      if (key == "incarnation" || key == "epoch") {
        Add(key, std::to_string(RDMAD_GET(UInt64)));
      } else {
        Add(key, RDMAD_GET(UInt64));
      }
      break;
    case FieldDescriptor::CPPTYPE_DOUBLE:
      Add(key, RDMAD_GET(Double));
      break;
    case FieldDescriptor::CPPTYPE_FLOAT:
      Add(key, double{RDMAD_GET(Float)});
      break;
    case FieldDescriptor::CPPTYPE_BOOL:
      Add(key, RDMAD_GET(Bool));
      break;
    case FieldDescriptor::CPPTYPE_ENUM:
      Add(key, EnumWord(std::string(RDMAD_GET(Enum)->name())));
      break;
    case FieldDescriptor::CPPTYPE_STRING:
      Add(key, field.type() == FieldDescriptor::TYPE_BYTES ? absl::Base64Escape(RDMAD_GET(String))
                                                           : RDMAD_GET(String));
      break;
    case FieldDescriptor::CPPTYPE_MESSAGE:
      Add(key, Record(RDMAD_GET(Message)));
      break;
  }
#undef RDMAD_GET
}

std::string Record::Json() const {
  std::string json = "{";
  for (const Field& field : fields_) {
    absl::StrAppend(&json, json.size() > 1 ? "," : "", JsonString(field.key), ":", field.json);
  }
  return json += '}';
}

std::string Record::Text() const {
  size_t width = 0;
  for (const Field& field : fields_) width = std::max(width, field.key.size());
  std::string text;
  for (const Field& field : fields_) {
    if (field.text.ends_with('\n')) {
      absl::StrAppend(&text, field.key, ":\n");
      for (const absl::string_view line : absl::StrSplit(field.text, '\n', absl::SkipEmpty())) {
        absl::StrAppend(&text, "  ", line, "\n");
      }
    } else {
      AppendPadded(text, field.key, width);
      absl::StrAppend(&text, field.text.empty() ? "-" : field.text, "\n");
    }
  }
  return text;
}

std::string Record::Cell(const std::string& key) const {
  const auto field = std::find_if(fields_.begin(), fields_.end(),
                                  [&](const Field& candidate) { return candidate.key == key; });
  return field == fields_.end() || field->text.empty() ? "-" : field->text;
}

Listing::Listing(bool json, std::vector<std::string> columns,
                 const std::vector<std::string>& optional_columns)
    : json_(json), columns_(std::move(columns)), fixed_columns_(columns_.size()) {
  columns_.insert(columns_.end(), optional_columns.begin(), optional_columns.end());
}

void Listing::Add(const Record& record) {
  if (json_) {
    absl::StrAppend(&objects_, size_ == 0 ? "" : ",", record.Json());
  } else {
    for (const std::string& column : columns_) cells_.push_back(record.Cell(column));
  }
  ++size_;
}

std::string Listing::Render() const {
  if (json_) return absl::StrCat("[", objects_, "]");
  const size_t count = columns_.size();
  std::vector<size_t> widths;
  widths.reserve(count);
  for (const std::string& column : columns_) widths.push_back(column.size());
  std::vector<bool> shown(fixed_columns_, true);
  shown.resize(count);
  for (size_t i = 0; i < cells_.size(); ++i) {
    widths[i % count] = std::max(widths[i % count], cells_[i].size());
    if (cells_[i] != "-") shown[i % count] = true;
  }
  const size_t end = shown.rend() - std::find(shown.rbegin(), shown.rend(), true);
  std::string table;
  const auto append = [&](const std::string& cell, size_t column) {
    if (!shown[column]) return;
    if (column + 1 < end) return AppendPadded(table, cell, widths[column]);
    absl::StrAppend(&table, cell, "\n");
  };
  for (size_t i = 0; i < count; ++i) append(absl::AsciiStrToUpper(columns_[i]), i);
  for (size_t i = 0; i < cells_.size(); ++i) append(cells_[i], i % count);
  return table;
}

}  // namespace rdmad::cli
