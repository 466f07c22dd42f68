#include "callsites/nvtx/payloads.h"

#include <algorithm>
#include <cstring>

#include "callsites/nvtx/registry.h"
#include "host/own_memory.h"

namespace gpufl::nvtx {
namespace {

using Entry = Schema::Entry;
using Type = PayloadField::Type;

constexpr size_t max_text_bytes = PayloadField::max_text_bytes;
constexpr size_t max_payloads = 16, max_depth = 4;
// Arrays of structs can nest, so the values that are looked at are counted too.
constexpr size_t max_steps = 1024;
constexpr auto unnamed_key = "payload";

// What a type of entry holds. One that is `opaque` is stepped over.
struct Element {
  enum class Kind : uint8_t {
    unknown,
    opaque,
    signed_integer,
    unsigned_integer,
    floating,
    character,
    handle,
    label,
    structure,
  };

  Kind kind = Kind::unknown;
  size_t bytes = 0;
  const Schema* schema = nullptr;
};
using Kind = Element::Kind;

// The sizes are those of 64-bit Linux.
Element predefined(uint64_t type) {
#define TYPE(name) NVTX_PAYLOAD_ENTRY_TYPE_##name
  // clang-format off
  switch (type) {
    case TYPE(CHAR): case TYPE(INT8): return {Kind::signed_integer, 1};
    case TYPE(SHORT): case TYPE(INT16): return {Kind::signed_integer, 2};
    case TYPE(INT): case TYPE(INT32): case TYPE(WCHAR): return {Kind::signed_integer, 4};
    case TYPE(LONG): case TYPE(LONGLONG): case TYPE(INT64): return {Kind::signed_integer, 8};
    case TYPE(UCHAR): case TYPE(UINT8): case TYPE(CHAR8): case TYPE(BYTE):
      return {Kind::unsigned_integer, 1};
    case TYPE(USHORT): case TYPE(UINT16): case TYPE(CHAR16): return {Kind::unsigned_integer, 2};
    case TYPE(UINT): case TYPE(UINT32): case TYPE(CHAR32): case TYPE(CATEGORY):
    case TYPE(COLOR_ARGB): case TYPE(PID_UINT32): case TYPE(TID_UINT32):
      return {Kind::unsigned_integer, 4};
    case TYPE(ULONG): case TYPE(ULONGLONG): case TYPE(UINT64): case TYPE(SIZE): case TYPE(ADDRESS):
    case TYPE(SCOPE_ID): case TYPE(PID_UINT64): case TYPE(TID_UINT64):
      return {Kind::unsigned_integer, 8};
    case TYPE(FLOAT): case TYPE(FLOAT32): return {Kind::floating, 4};
    case TYPE(DOUBLE): case TYPE(FLOAT64): return {Kind::floating, 8};
    case TYPE(CSTRING): case TYPE(CSTRING_UTF8): return {Kind::character, 1};
    case TYPE(CSTRING_UTF32): return {Kind::character, 4};
    case TYPE(NVTX_REGISTERED_STRING_HANDLE): return {Kind::handle, sizeof(void*)};
    case TYPE(FLOAT16): case TYPE(BF16): return {Kind::opaque, 2};
    case TYPE(LONGDOUBLE): case TYPE(FLOAT128): case TYPE(INT128): case TYPE(UINT128):
      return {Kind::opaque, 16};
    default: return {};
  }
    // clang-format on
#undef TYPE
}

template <class T>
T load(const char* from, size_t bytes = sizeof(T)) {
  T value{};
  std::memcpy(static_cast<void*>(&value), from, bytes);
  return value;
}

PayloadField number_at(const char* from, Element element, std::string key) {
  if (element.kind == Kind::floating) {
    const double value = element.bytes == sizeof(float) ? load<float>(from) : load<double>(from);
    return {std::move(key), Type::floating, load<uint64_t>(reinterpret_cast<const char*>(&value)),
            ""};
  }
  const auto bits = load<uint64_t>(from, element.bytes);
  if (element.kind != Kind::signed_integer)
    return {std::move(key), Type::unsigned_integer, bits, ""};
  const uint64_t sign = uint64_t{1} << (8 * element.bytes - 1);
  return {std::move(key), Type::signed_integer, (bits ^ sign) - sign, ""};
}

// Returns the text in `count` characters of `width` bytes, up to the first that is zero.
std::string text_at(const char* from, size_t count, size_t width) {
  if (width == 1) return {from, strnlen(from, std::min(count, max_text_bytes))};
  std::string text;
  for (size_t at = 0; at < count && text.size() + 4 <= max_text_bytes; ++at) {
    const auto character = load<char32_t>(from + at * width);
    if (character == 0) break;
    append_utf8(text, character);
  }
  return text;
}

// A pointer may be the device's, or lead to a text at the very end of a page. So it is followed
// through the kernel, and what lies in the next page is read apart.
std::string text_behind(const char* pointer, size_t count, size_t width) {
  constexpr size_t least_page_bytes = 4096;
  std::string copy(std::min(count, max_text_bytes) * width, 0);
  const size_t in_page = least_page_bytes - reinterpret_cast<uintptr_t>(pointer) % least_page_bytes;
  const size_t first = std::min(copy.size(), in_page);
  if (pointer && read_own_memory(pointer, copy.data(), first) && first < copy.size()) {
    read_own_memory(pointer + first, &copy[first], copy.size() - first);
  }
  return text_at(copy.data(), copy.size() / width, width);
}

class Reader {
 public:
  explicit Reader(std::string_view domain) : domain_(domain) {}

  PayloadValues read(Payloads payloads) && {
    for (size_t at = 0; payloads.data && at < std::min(payloads.count, max_payloads); ++at) {
      const auto& [id, bytes, payload] = payloads.data[at];
      const auto* data = static_cast<const char*>(payload);
      const Element element = element_of(id);
      if (!data) continue;
      const std::string key = unnamed_key + (at ? " " + std::to_string(at) : "");
      if (element.kind == Kind::structure) {
        read_struct(*element.schema, data, std::min(bytes, largest_size), "", 0);
      } else if (element.kind == Kind::character) {
        add_text(key, text_at(data, bytes / element.bytes, element.bytes), {});
      } else if (element.kind != Kind::unknown && element.bytes <= bytes) {
        read_value(element, data, key, {}, 0);
      }
    }
    return std::move(values_);
  }

 private:
  // A size of SIZE_MAX leaves it to the schema. This one keeps the sums below from overflowing.
  static constexpr size_t largest_size = size_t{1} << 40;
  static constexpr size_t unknown = SIZE_MAX;

  Element element_of(uint64_t type) const {
    if (type < NVTX_PAYLOAD_SCHEMA_ID_STATIC_START) return predefined(type);
    const Schema* schema = find_schema(domain_, type);
    if (!schema) return {};
    return {schema->entries.empty() ? Kind::label : Kind::structure, schema->bytes, schema};
  }

  static bool is_pointer(const Entry& entry, Element element) {
    const bool is_array = entry.flags & array_flags;
    return entry.flags & NVTX_PAYLOAD_ENTRY_FLAG_POINTER ||
           (element.kind == Kind::character && !is_array && entry.length == 0);
  }

  // Returns 0 if it is not known.
  size_t alignment_of(const Entry& entry, size_t depth) {
    const Element element = element_of(entry.type);
    if (is_pointer(entry, element)) return alignof(void*);
    if (element.kind != Kind::structure) return element.bytes;
    size_t widest = 1;
    for (const Entry& inner : element.schema->entries) {
      const size_t own =
          depth < max_depth && ++steps_ < max_steps ? alignment_of(inner, depth + 1) : 0;
      if (own == 0) return 0;
      widest = std::max(widest, own);
    }
    return packed(widest, *element.schema);
  }

  static size_t packed(size_t alignment, const Schema& schema) {
    return schema.max_alignment ? std::min(alignment, schema.max_alignment) : alignment;
  }

  void read_struct(const Schema& schema, const char* data, size_t bytes, const std::string& prefix,
                   size_t depth) {
    if (schema.bytes) bytes = std::min(bytes, schema.bytes);
    // The value of each entry so far that could be the length of a later one.
    std::vector<std::optional<uint64_t>> lengths(schema.entries.size());
    size_t end = 0;  // Where the entry before ended.
    for (size_t index = 0; index < schema.entries.size() && ++steps_ < max_steps; ++index) {
      const Entry& entry = schema.entries[index];
      size_t start = entry.offset;
      if (index > 0 && entry.offset == 0) {
        const size_t alignment = packed(alignment_of(entry, depth), schema);
        start =
            end != unknown && alignment ? (end + alignment - 1) / alignment * alignment : unknown;
      }
      end = unknown;
      if (start > bytes) continue;
      const std::string name = entry.name.empty() ? std::to_string(index) : entry.name;
      const auto length = entry.length < index ? lengths[entry.length] : std::nullopt;
      const auto size =
          read_entry(entry, {data + start, bytes - start, length}, prefix + name, depth);
      if (!size) continue;
      end = start + *size;
      const Element element = predefined(entry.type);
      const bool is_integer =
          element.kind == Kind::signed_integer || element.kind == Kind::unsigned_integer;
      if (is_integer && !(entry.flags & (array_flags | indirect_flags))) {
        lengths[index] = number_at(data + start, element, "").bits;
      }
    }
  }

  struct Place {
    const char* data;
    size_t room;
    std::optional<uint64_t> indexed_length;  // The value of the entry that `length` would name.
  };

  // Returns how many elements the entry has, with the zero that may end them.
  static std::optional<uint64_t> count_of(const Entry& entry, Element element, Place place) {
    switch (entry.flags & array_flags) {
      case 0:
        return element.kind == Kind::character ? entry.length : 1;
      case NVTX_PAYLOAD_ENTRY_FLAG_ARRAY_FIXED_SIZE:
        return entry.length;
      case NVTX_PAYLOAD_ENTRY_FLAG_ARRAY_LENGTH_INDEX:
        return place.indexed_length;
      case NVTX_PAYLOAD_ENTRY_FLAG_ARRAY_ZERO_TERMINATED:
        if (element.bytes > sizeof(uint64_t) || entry.length > 0) return std::nullopt;
        if (is_pointer(entry, element)) return max_text_bytes;
        for (size_t at = 0; at < place.room / element.bytes; ++at) {
          if (load<uint64_t>(place.data + at * element.bytes, element.bytes) == 0) return at + 1;
        }
        return std::nullopt;
      default:
        return std::nullopt;
    }
  }

  // Returns the entry's size, unless that is unknown or more than there is room for.
  std::optional<size_t> read_entry(const Entry& entry, Place place, const std::string& key,
                                   size_t depth) {
    const Element element = element_of(entry.type);
    const bool is_hidden = entry.flags & NVTX_PAYLOAD_ENTRY_FLAG_HIDE;
    const bool is_text = element.kind == Kind::character;
    const uint64_t array = entry.flags & array_flags;
    if (entry.flags & offset_flags) return std::nullopt;
    if (is_pointer(entry, element)) {
      if (place.room < sizeof(void*)) return std::nullopt;
      if (!is_text || is_hidden) return sizeof(void*);
      const auto count = array || entry.length ? count_of(entry, element, place) : max_text_bytes;
      const auto* pointer = load<const char*>(place.data);
      if (count) add_text(key, text_behind(pointer, *count, element.bytes), entry);
      return sizeof(void*);
    }
    if (element.bytes == 0) return std::nullopt;
    const auto count = count_of(entry, element, place);
    if (!count || *count > place.room / element.bytes) return std::nullopt;
    if (is_hidden) return *count * element.bytes;
    if (is_text) {
      add_text(key, text_at(place.data, *count, element.bytes), entry);
    } else if (!array) {
      read_value(element, place.data, key, entry, depth);
    } else {
      const size_t values = *count - (array == NVTX_PAYLOAD_ENTRY_FLAG_ARRAY_ZERO_TERMINATED);
      for (size_t at = 0; at < std::min(values, PayloadField::max_per_event); ++at) {
        const std::string item = key + "[" + std::to_string(at) + "]";
        read_value(element, place.data + at * element.bytes, item, entry, depth);
      }
    }
    return *count * element.bytes;
  }

  void read_value(Element element, const char* data, const std::string& key, const Entry& entry,
                  size_t depth) {
    if (element.kind == Kind::opaque) return;
    if (element.kind == Kind::structure) {
      if (depth < max_depth)
        read_struct(*element.schema, data, element.bytes, key + ".", depth + 1);
      return;
    }
    if (element.kind == Kind::handle) {
      if (const auto* text = load<const char*>(data))
        add_text(key, text_at(text, SIZE_MAX, 1), entry);
      return;
    }
    PayloadField field = number_at(data, element, key.substr(0, max_text_bytes));
    if (element.kind == Kind::label) {
      for (const auto& [value, label] : element.schema->labels) {
        if (value == field.bits) return add_text(key, label, entry);
      }
    }
    set_field(values_.fields, std::move(field));
  }

  void add_text(const std::string& key, std::string text, const Entry& entry) {
    if ((entry.flags & role_flags) == NVTX_PAYLOAD_ENTRY_FLAG_EVENT_MESSAGE) {
      values_.message = std::move(text);
    } else {
      set_field(values_.fields, {key.substr(0, max_text_bytes), Type::text, 0, std::move(text)});
    }
  }

  static constexpr uint64_t array_flags = 7 << 4, role_flags = 3 << 10;
  static constexpr uint64_t offset_flags =
      NVTX_PAYLOAD_ENTRY_FLAG_OFFSET_FROM_BASE | NVTX_PAYLOAD_ENTRY_FLAG_OFFSET_FROM_HERE;
  static constexpr uint64_t indirect_flags = offset_flags | NVTX_PAYLOAD_ENTRY_FLAG_POINTER;

  const std::string_view domain_;
  PayloadValues values_;
  size_t steps_ = 0;
};

Element scalar_of(int32_t payload_type) {
  switch (payload_type) {
    case NVTX_PAYLOAD_TYPE_UNSIGNED_INT64:
      return {Kind::unsigned_integer, 8};
    case NVTX_PAYLOAD_TYPE_UNSIGNED_INT32:
      return {Kind::unsigned_integer, 4};
    case NVTX_PAYLOAD_TYPE_INT64:
      return {Kind::signed_integer, 8};
    case NVTX_PAYLOAD_TYPE_INT32:
      return {Kind::signed_integer, 4};
    case NVTX_PAYLOAD_TYPE_DOUBLE:
      return {Kind::floating, 8};
    case NVTX_PAYLOAD_TYPE_FLOAT:
      return {Kind::floating, 4};
    default:
      return {};
  }
}

}  // namespace

Payloads payloads_of(const nvtxEventAttributes_t& event) {
  if (event.payloadType != NVTX_PAYLOAD_TYPE_EXT || event.reserved0 <= 0) return {};
  return {load<const nvtxPayloadData_t*>(reinterpret_cast<const char*>(&event.payload)),
          static_cast<size_t>(event.reserved0)};
}

PayloadValues read_payloads(std::string_view domain, Payloads payloads) {
  return Reader(domain).read(payloads);
}

PayloadValues read_payloads(std::string_view domain, const nvtxEventAttributes_t& event) {
  const Element scalar = scalar_of(event.payloadType);
  if (scalar.kind == Kind::unknown) return read_payloads(domain, payloads_of(event));
  return {{number_at(reinterpret_cast<const char*>(&event.payload), scalar, unnamed_key)}, {}};
}

}  // namespace gpufl::nvtx
