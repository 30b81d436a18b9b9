// Removes `x + 0`. The pattern's constant matches any Const, and MeetRequirements reads its value.
#include <ge/pass.h>

#include <algorithm>
#include <iostream>

using namespace ge;

class AddZeroPass : public PatternFusionPass {
 protected:
  std::vector<Pattern> Patterns() override {
    std::cout << "Define pattern for AddZeroPass" << std::endl;
    es::EsGraphBuilder builder("add_zero");
    return {builder.Build({builder.CreateInput(0) + 0})};
  }

  bool MeetRequirements(const MatchResult &match) override {
    std::cout << "Define MeetRequirements for AddZeroPass" << std::endl;
    for (const Node &node : match.GetNodes()) {
      if (node.GetType() == "Const" && !IsZero(node.GetOutputs()[0])) return false;
    }
    return true;
  }

  Graph Replacement(const MatchResult &) override {
    std::cout << "Define replacement for AddZeroPass" << std::endl;
    es::EsGraphBuilder builder("identity");
    return builder.Build({builder.CreateInput(0)});
  }

 private:
  static bool IsZero(const Tensor &constant) {
    const DataType dtype = constant.GetDataType();
    if (dtype != DT_FLOAT && dtype != DT_DOUBLE && dtype != DT_INT32) return false;
    const auto values = constant.GetValues<double>();
    return std::all_of(values.begin(), values.end(), [](double value) { return value == 0; });
  }
};

GE_REGISTER_FUSION_PASS(AddZeroPass, PassStage::kBeforeInferShape);
