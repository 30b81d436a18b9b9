// Fuses a matrix product and an addition into GEMM.
//
// It checks nothing itself. A transposed product does not match, and the engine declines what GEMM cannot take.
#include <ge/pass.h>

#include <iostream>

using namespace ge;

class FuseMatMulAndAddPass : public PatternFusionPass {
 protected:
  std::vector<Pattern> Patterns() override {
    std::cout << "Define pattern for FuseMatMulAndAddPass" << std::endl;
    es::EsGraphBuilder plain("MatMul_add"), batched("BatchMatMulV2_add");
    auto [a, b, c] = plain.CreateInputs<3>();
    auto [x, y, z] = batched.CreateInputs<3>();
    return {plain.Build({es::Add(es::MatMul(a, b), c)}), batched.Build({es::Add(es::BatchMatMulV2(x, y), z)})};
  }

  Graph Replacement(const MatchResult &) override {
    std::cout << "Define replacement for FuseMatMulAndAddPass" << std::endl;
    es::EsGraphBuilder builder("gemm");
    auto [a, b, c] = builder.CreateInputs<3>();
    return builder.Build({es::GEMM(a, b, c, builder.CreateScalar(1), builder.CreateScalar(1))});
  }
};

GE_REGISTER_FUSION_PASS(FuseMatMulAndAddPass, PassStage::kBeforeInferShape);
