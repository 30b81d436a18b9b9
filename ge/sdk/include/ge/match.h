// Reading the part of a model that a pattern has matched.
#pragma once

#include "object.h"

namespace ge {

struct Node;

struct Tensor : Object {
  // `node_name:index`.
  std::string GetName() const { return detail::Call<std::string>("tensor.name", *this); }
  DataType GetDataType() const { return detail::Call<DataType>("tensor.dtype", *this); }
  // A symbolic size is -1, so compare shapes with HasShapeOf.
  std::vector<int64_t> GetShape() const { return detail::Call<std::vector<int64_t>>("tensor.shape", *this); }
  bool HasShapeOf(const Tensor &other) const { return detail::Call<bool>("tensor.has_shape_of", *this, other); }
  Node GetProducer() const;
  bool IsConst() const;

  // A constant's elements in row-major order. Reading them as floats may round; any other change is an error.
  template <class T>
  std::vector<T> GetValues() const {
    const auto bytes = detail::Call<Object>("tensor.values", *this, detail::DataTypeOf<T>());
    const auto items = detail::Read<detail::Stored<T>>(bytes, GE_BYTES);
    return std::vector<T>(items.begin(), items.end());
  }
};

struct Node : Object {
  std::string GetType() const { return detail::Call<std::string>("node.type", *this); }
  std::string GetName() const { return detail::Call<std::string>("node.name", *this); }
  // Without the optional inputs that are left out.
  std::vector<Tensor> GetInputs() const { return detail::Call<std::vector<Tensor>>("node.inputs", *this); }
  std::vector<Tensor> GetOutputs() const { return detail::Call<std::vector<Tensor>>("node.outputs", *this); }

  // T is the attribute's type in es_all.h.
  template <class T>
  T GetAttr(const std::string &name) const {
    return detail::Call<T>("node.attr", *this, name);
  }
};

inline Node Tensor::GetProducer() const { return detail::Call<Node>("tensor.node", *this); }
inline bool Tensor::IsConst() const { return GetProducer().GetType() == "Const"; }

struct MatchResult : Object {
  std::string GetPatternName() const { return detail::Call<std::string>("match.pattern_name", *this); }
  // In the graph's order, with the constants but without the producers of the inputs.
  std::vector<Node> GetNodes() const { return detail::Call<std::vector<Node>>("match.nodes", *this); }
  std::vector<Tensor> GetInputs() const { return detail::Call<std::vector<Tensor>>("match.inputs", *this); }
  std::vector<Tensor> GetOutputs() const { return detail::Call<std::vector<Tensor>>("match.outputs", *this); }
  // The inputs, the outputs, and then those given to Pattern::CaptureTensor.
  std::vector<Tensor> GetCaptured() const { return detail::Call<std::vector<Tensor>>("match.captured", *this); }
};

}  // namespace ge
