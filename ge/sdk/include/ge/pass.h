// Fusion passes in C++17. This includes the whole SDK, and a library that uses it links to nothing.
#pragma once

#include <cstdio>
#include <memory>

#include "builder.h"
#include "es_all.h"
#include "match.h"

namespace ge {

enum class PassStage { kBeforeInferShape = 1, kAfterInferShape = 2 };

// A graph to look for. Its name is the builder's.
struct Pattern : Object {
  Pattern(const Graph &graph) : Object(detail::Call<Object>("pattern", graph)) {}

  // Adds the result of one of the pattern's ops to MatchResult::GetCaptured.
  Pattern &CaptureTensor(const es::EsTensorHolder &tensor) {
    detail::Call<Object>("pattern.capture", *this, tensor);
    return *this;
  }
};

// Replaces each occurrence of its patterns. Each run on a graph has a new instance.
class PatternFusionPass {
 public:
  virtual ~PatternFusionPass() noexcept(false) {}

  virtual std::vector<Pattern> Patterns() = 0;
  // If a pass overrides this, a constant in its patterns matches any Const, so it must judge the values.
  virtual bool MeetRequirements(const MatchResult &) { return true; }
  // A graph whose inputs and outputs stand for the pattern's, by position.
  virtual Graph Replacement(const MatchResult &match) = 0;
  // Return true to match only constants of the same dtype and bits.
  virtual bool MatchesConstValues() const { return false; }
};

namespace detail {

// An override that is not public cannot be named here, and so counts too.
template <class Pass, class = bool (PatternFusionPass::*)(const MatchResult &)>
struct HasRequirements : std::true_type {};
template <class Pass>
struct HasRequirements<Pass, decltype(&Pass::MeetRequirements)> : std::false_type {};

struct Registration {
  const char *name;
  PassStage stage;
  bool has_requirements;
  PatternFusionPass *(*create)();
};

inline std::vector<Registration> &Registrations() {
  static std::vector<Registration> registrations;
  return registrations;
}

template <class Pass>
bool Register(const char *name, PassStage stage) {
  const auto create = []() -> PatternFusionPass * { return new Pass(); };
  Registrations().push_back({name, stage, HasRequirements<Pass>::value, create});
  return true;
}

inline Object Dispatch(std::string_view method, const std::vector<Object> &arguments) {
  if (method == "passes") {
    std::vector<Object> rows;
    for (const auto &item : Registrations()) rows.push_back(List(item.name, item.stage, item.has_requirements));
    return Encode(rows);
  }
  if (method == "create") {
    std::unique_ptr<PatternFusionPass> pass(Registrations().at(Decode<size_t>(arguments.at(0))).create());
    const Object result = List(reinterpret_cast<intptr_t>(pass.get()), pass->MatchesConstValues());
    pass.release();
    return result;
  }
  auto *pass = reinterpret_cast<PatternFusionPass *>(Decode<intptr_t>(arguments.at(0)));
  if (method == "Patterns") return Encode(pass->Patterns());
  if (method == "MeetRequirements") return Encode(pass->MeetRequirements(Decode<MatchResult>(arguments.at(1))));
  if (method == "Replacement") {
    const Graph graph = pass->Replacement(Decode<MatchResult>(arguments.at(1)));
    return graph.handle ? Encode(graph) : Encode(nullptr);
  }
  if (method != "destroy") throw Error("a pass has no such method");
  delete pass;
  return Encode(nullptr);
}

}  // namespace detail
}  // namespace ge

extern "C" __attribute__((used)) inline uint32_t ge_table_version() { return GE_TABLE_VERSION; }

extern "C" __attribute__((used)) inline GeHandle ge_pass_call(const GeTable *table, const char *method,
                                                              GeHandle arguments) {
  using namespace ge::detail;
  GeHandle result = 0;
  current_table = table;
  try {
    result = Dispatch(method, Decode<std::vector<ge::Object>>({arguments})).handle;
  } catch (const std::exception &error) {
    table->fail(error.what());
  } catch (...) {
    table->fail("something that is no std::exception");
  }
  current_table = nullptr;
  std::fflush(stdout);  // so that the pass's lines keep their place among ge's
  return result;
}

#define GE_JOIN_(a, b) a##b
#define GE_JOIN(a, b) GE_JOIN_(a, b)

// At namespace scope: GE_REGISTER_FUSION_PASS(MyPass, ge::PassStage::kBeforeInferShape);
#define GE_REGISTER_FUSION_PASS(Pass, stage) \
  [[maybe_unused]] static const bool GE_JOIN(ge_registered_, __COUNTER__) = ::ge::detail::Register<Pass>(#Pass, stage)
