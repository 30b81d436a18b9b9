// The library of test_cpp.py. The variable CASE chooses what its pass does.
#include <ge/pass.h>

#include <csignal>
#include <cstdlib>
#include <iostream>
#include <thread>

using namespace ge;

static bool Is(const char *name) { return std::getenv("CASE") && std::string(std::getenv("CASE")) == name; }

[[maybe_unused]] static const bool initialised = Is("static") ? throw std::runtime_error("too early") : true;

// The tests edit this text in the file, for a rebuild. GCC makes such a static unique in the process.
inline double Factor() {
  static char text[] = "factor=2";
  return text[7] - '0';
}

class Cases : public PatternFusionPass {
 public:
  Cases() {
    if (Is("constructor")) throw std::runtime_error("not made");
  }
  ~Cases() override {
    if (Is("destructor")) throw std::runtime_error("not gone");
  }

 private:
  std::vector<Pattern> Patterns() override {
    if (Is("patterns")) throw 7;
    es::EsGraphBuilder builder("scaled");
    kept_ = builder.CreateInput(0);
    const auto product = kept_ * 3;
    return {Pattern(builder.Build({es::LeakyRelu(product, 0.5)})).CaptureTensor(product)};
  }

  bool MeetRequirements(const MatchResult &match) override {
    const Node last = match.GetNodes().back();
    const Tensor x = match.GetInputs()[0], constant = match.GetCaptured()[2].GetProducer().GetInputs()[1];
    if (Is("reads")) {
      std::cout << match.GetPatternName() << ' ' << last.GetType() << ' ' << last.GetAttr<float>("negative_slope")
                << ' ' << x.GetName() << ' ' << (x.GetDataType() == DT_FLOAT) << ' ' << x.GetShape()[0] << ' '
                << x.GetShape()[1] << ' ' << x.HasShapeOf(match.GetOutputs()[0]) << x.HasShapeOf(constant) << ' '
                << x.IsConst() << constant.IsConst() << ' ' << constant.GetValues<double>()[0] << '\n';
    }
    if (Is("throws")) throw std::runtime_error("bad \xff luck");
    if (Is("no attribute")) last.GetAttr<bool>("slope");
    if (Is("attribute type")) last.GetAttr<std::string>("negative_slope");
    if (Is("no constant")) x.GetValues<float>();
    if (Is("lossy")) constant.GetValues<int>();
    if (Is("wrong handle")) Node{{x.handle}}.GetType();
    if (Is("interrupt")) {
      std::raise(SIGINT);
      for (int k = 0; k < 1000; k++) x.GetName();
      std::abort();
    }
    return !Is("refuses");
  }

  Graph Replacement(const MatchResult &) override {
    es::EsGraphBuilder builder;
    const auto x = builder.CreateInput(0);
    if (Is("declines")) return {};
    if (Is("invalid")) return builder.Build({es::Reshape(x, {7})});
    if (Is("stale")) return builder.Build({kept_});
    if (Is("empty")) return builder.Build({es::EsTensorHolder()});
    if (Is("two outputs")) return builder.Build({x, x});
    if (Is("two graphs")) x + es::EsGraphBuilder().CreateInput(0);
    if (Is("no tensor")) es::Add(1, 2);
    if (Is("bad shape")) builder.CreateConst<float>({1, 2, 3}, {2});
    if (Is("caught")) {
      try {
        es::Apply("Nothing", {x});
      } catch (const Error &) {
      }
    }
    if (Is("thread")) {
      std::exception_ptr error;
      std::thread([&] {
        try {
          es::Relu(x);
        } catch (...) {
          error = std::current_exception();
        }
      }).join();
      std::rethrow_exception(error);
    }
    if (Is("ops")) {
      const auto halves = es::Split(1, x, 2);
      auto [sorted, order] = es::Sort(es::ConcatV2({halves[1], -halves[0]}, 1), -1, true);
      const auto row = builder.CreateConst<int>({1, 2, 3, 4}, {4}, DT_FLOAT);
      const auto masked = es::SelectV2(builder.CreateConst<bool>({true, false, true, true}, {4}), sorted, 0.25);
      const auto sum = es::Apply("ReduceSum", {masked / row, {1}}, {{"keep_dims", true}})[0];
      return builder.Build({(1 - sum) * es::Cast(order, DT_FLOAT) + builder.CreateScalar(2, DT_FLOAT)});
    }
    return builder.Build({x * Factor()});
  }

  es::EsTensorHolder kept_;
};

struct DropOne : PatternFusionPass {
  std::vector<Pattern> Patterns() override {
    es::EsGraphBuilder builder;
    return {builder.Build({builder.CreateInput(0) / 1})};
  }
  Graph Replacement(const MatchResult &) override {
    es::EsGraphBuilder builder;
    return builder.Build({builder.CreateInput(0)});
  }
  bool MatchesConstValues() const override { return Is("strict"); }
};

GE_REGISTER_FUSION_PASS(Cases, PassStage::kBeforeInferShape);
GE_REGISTER_FUSION_PASS(DropOne, PassStage::kAfterInferShape);
