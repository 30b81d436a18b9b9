// Passing C++ values through the function table.
#pragma once

#include <cstring>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include "data_type.h"
#include "table.h"

namespace ge {

// Thrown when ge refuses a call. The pass then fails with ge's own message, even if this is caught.
struct Error : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// The base of all that ge owns. Copies are cheap. It is valid until the method of the pass that got it returns.
struct Object {
  GeHandle handle = 0;
};

namespace detail {

inline thread_local const GeTable *current_table = nullptr;

inline const GeTable &Table() {
  if (!current_table) throw Error("ge can be used only within a method of a pass, and on its thread");
  return *current_table;
}

template <class T>
T Checked(T result) {
  if (!result) throw Error("ge refused a call");
  return result;
}

inline Object Make(int kind, const void *items, size_t bytes) { return {Checked(Table().make(kind, items, bytes))}; }

inline Object MakeList(const std::vector<GeHandle> &items) {
  return Make(GE_LIST, items.data(), items.size() * sizeof(GeHandle));
}

template <class Item>
std::vector<Item> Read(Object value, int kind) {
  size_t bytes = 0;
  const void *data = Checked(Table().read(value.handle, kind, &bytes));
  std::vector<Item> items(bytes / sizeof(Item));
  if (bytes) std::memcpy(items.data(), data, bytes);
  return items;
}

template <class T>
constexpr bool kIsOptional = false;
template <class T>
constexpr bool kIsOptional<std::optional<T>> = true;

template <class T>
Object Encode(const T &value) {
  if constexpr (std::is_base_of_v<Object, T>) {
    return value;
  } else if constexpr (std::is_null_pointer_v<T>) {
    return Make(GE_NONE, nullptr, 0);
  } else if constexpr (kIsOptional<T>) {
    return value ? Encode(*value) : Encode(nullptr);
  } else if constexpr (std::is_same_v<T, bool>) {
    const uint8_t item = value;
    return Make(GE_BOOL, &item, sizeof item);
  } else if constexpr (std::is_integral_v<T> || std::is_enum_v<T>) {
    const auto item = static_cast<int64_t>(value);
    if (std::is_unsigned_v<T> && item < 0) throw std::out_of_range("a number does not fit int64_t");
    return Make(GE_INT, &item, sizeof item);
  } else if constexpr (std::is_floating_point_v<T>) {
    const auto item = static_cast<double>(value);
    return Make(GE_FLOAT, &item, sizeof item);
  } else if constexpr (std::is_convertible_v<const T &, std::string_view>) {
    const std::string_view text = value;
    return Make(GE_TEXT, text.data(), text.size());
  } else {
    std::vector<GeHandle> items;
    for (const typename T::value_type &item : value) items.push_back(Encode(item).handle);
    return MakeList(items);
  }
}

template <class T>
T Decode(Object value) {
  if constexpr (std::is_base_of_v<Object, T>) {
    T object;
    object.handle = value.handle;
    return object;
  } else if constexpr (kIsOptional<T>) {
    return Read<uint8_t>(value, GE_NONE)[0] ? T() : T(Decode<typename T::value_type>(value));
  } else if constexpr (std::is_same_v<T, bool>) {
    return Read<uint8_t>(value, GE_BOOL)[0];
  } else if constexpr (std::is_integral_v<T> || std::is_enum_v<T>) {
    const int64_t item = Read<int64_t>(value, GE_INT)[0];
    if (static_cast<int64_t>(static_cast<T>(item)) != item || (std::is_unsigned_v<T> && item < 0)) {
      throw std::out_of_range(std::to_string(item) + " does not fit the type that it is read as");
    }
    return static_cast<T>(item);
  } else if constexpr (std::is_floating_point_v<T>) {
    return static_cast<T>(Read<double>(value, GE_FLOAT)[0]);
  } else if constexpr (std::is_same_v<T, std::string>) {
    const auto text = Read<char>(value, GE_TEXT);
    return {text.begin(), text.end()};
  } else {
    T items;
    for (GeHandle item : Read<GeHandle>(value, GE_LIST)) items.push_back(Decode<typename T::value_type>({item}));
    return items;
  }
}

template <class... Items>
Object List(const Items &...items) {
  return MakeList({Encode(items).handle...});
}

template <class Result, class... Arguments>
Result Call(const char *function, const Arguments &...arguments) {
  return Decode<Result>({Checked(Table().call(function, List(arguments...).handle))});
}

template <class T>
constexpr DataType DataTypeOf() {
  static_assert(std::is_arithmetic_v<T> && sizeof(T) <= 8, "an element is a bool, an integer, a float or a double");
  if (std::is_same_v<T, bool>) return DT_BOOL;
  if (std::is_floating_point_v<T>) return sizeof(T) == 4 ? DT_FLOAT : DT_DOUBLE;
  if (sizeof(T) == 1) return std::is_signed_v<T> ? DT_INT8 : DT_UINT8;
  if (sizeof(T) == 2) return std::is_signed_v<T> ? DT_INT16 : DT_UINT16;
  if (sizeof(T) == 4) return std::is_signed_v<T> ? DT_INT32 : DT_UINT32;
  return std::is_signed_v<T> ? DT_INT64 : DT_UINT64;
}

// std::vector<bool> has no array of elements.
template <class T>
using Stored = std::conditional_t<std::is_same_v<T, bool>, uint8_t, T>;

}  // namespace detail
}  // namespace ge
