// Building the graphs of patterns and replacements. They have no dtypes or shapes until they meet a match.
#pragma once

#include <array>
#include <initializer_list>

#include "object.h"

namespace ge {

// What EsGraphBuilder::Build gives. A Replacement declines its match by returning `{}`.
struct Graph : Object {};

namespace es {

// A tensor of the graph that is being built.
struct EsTensorHolder : Object {};

// An op's input: a tensor, a number or a list of numbers, or nullptr for an optional one that is left out.
struct Input : Object {
  Input(const EsTensorHolder &tensor) : Object(tensor) {}
  Input(std::nullptr_t) : Object(detail::Encode(nullptr)) {}
  Input(std::initializer_list<int64_t> numbers) : Object(detail::Encode(numbers)) {}
  template <class T>
  Input(const std::vector<T> &items) : Object(detail::Encode(items)) {}
  // No bool, so that a flag cannot be taken for an optional input that precedes it.
  template <class T, class = std::enable_if_t<std::is_arithmetic_v<T> && !std::is_same_v<T, bool>>>
  Input(T number) : Object(detail::Encode(number)) {}
};

struct Attr : Object {
  template <class T>
  Attr(const std::string &name, const T &value) : Object(detail::List(name, value)) {}
};

// The results of any op, a custom one too, as in Apply("LeakyRelu", {x}, {{"negative_slope", 0.1}}).
inline std::vector<EsTensorHolder> Apply(const std::string &op, std::initializer_list<Input> inputs,
                                         std::initializer_list<Attr> attrs = {}) {
  return detail::Call<std::vector<EsTensorHolder>>("apply", op, inputs, attrs);
}

// In a pattern, an operator matches every op that it may have been traced or imported as.
inline EsTensorHolder operator+(const Input &a, const Input &b) { return detail::Call<EsTensorHolder>("+", a, b); }
inline EsTensorHolder operator-(const Input &a, const Input &b) { return detail::Call<EsTensorHolder>("-", a, b); }
inline EsTensorHolder operator*(const Input &a, const Input &b) { return detail::Call<EsTensorHolder>("*", a, b); }
inline EsTensorHolder operator/(const Input &a, const Input &b) { return detail::Call<EsTensorHolder>("/", a, b); }
inline EsTensorHolder operator-(const EsTensorHolder &x) { return detail::Call<EsTensorHolder>("negative", x); }

class EsGraphBuilder : public Object {
 public:
  explicit EsGraphBuilder(const std::string &name = "graph") : Object(detail::Call<Object>("builder", name)) {}

  EsTensorHolder CreateInput(int64_t index) const {
    return detail::Call<EsTensorHolder>("builder.input", *this, index);
  }

  // Inputs 0 to N - 1, as in `auto [a, b] = builder.CreateInputs<2>()`.
  template <size_t N>
  std::array<EsTensorHolder, N> CreateInputs() const {
    std::array<EsTensorHolder, N> inputs;
    for (size_t index = 0; index < N; ++index) inputs[index] = CreateInput(static_cast<int64_t>(index));
    return inputs;
  }

  // Without a dtype, the number takes that of the tensors that it meets.
  template <class T>
  EsTensorHolder CreateScalar(T number, std::optional<DataType> dtype = std::nullopt) const {
    static_assert(std::is_arithmetic_v<T>, "a scalar is a number");
    return detail::Call<EsTensorHolder>("builder.scalar", *this, number, dtype);
  }

  // `values` are in row-major order, and are converted to `dtype`.
  template <class T>
  EsTensorHolder CreateConst(const std::vector<T> &values, const std::vector<int64_t> &shape,
                             DataType dtype = detail::DataTypeOf<T>()) const {
    const std::vector<detail::Stored<T>> items(values.begin(), values.end());
    const Object bytes = detail::Make(GE_BYTES, items.data(), items.size() * sizeof(T));
    return detail::Call<EsTensorHolder>("builder.const", *this, bytes, detail::DataTypeOf<T>(), shape, dtype);
  }

  Graph Build(const std::vector<EsTensorHolder> &outputs) const {
    return detail::Call<Graph>("builder.build", *this, outputs);
  }
};

}  // namespace es

namespace detail {

template <size_t N>
std::array<es::EsTensorHolder, N> AsArray(const std::vector<es::EsTensorHolder> &results) {
  std::array<es::EsTensorHolder, N> items;
  for (size_t index = 0; index < N; ++index) items[index] = results.at(index);
  return items;
}

}  // namespace detail
}  // namespace ge
