// Writes one hook as CUDA C++.
#pragma once

#include <optional>
#include <string>

#include "ops/kernels/emitter.h"

namespace shapevm {

// The C++ type of an expression.
absl::string_view TypeOf(const Expr& expr);

inline bool IsLane(const Expr& expr) {
  return expr.kind == Expr::Kind::kVariable && expr.Uses(Variable::kLane);
}

// The elements that a vector's lanes name, where they lie side by side.
struct Neighbors {
  ExprId start;  // The lowest.
  bool backward;
  int repeats;       // Lanes that share each element, as those of packed weights do.
  int access_bytes;  // What `start` is aligned to.
};

std::optional<Neighbors> FindNeighbors(ExprPool& exprs, ExprId index, int width, const Slot& slot);

// The hook's expressions are in terms of its vector and its lane.
std::string WriteHook(Emitter& emitter, const Hook& hook);

// Likewise, for Emitter::AddFetchAndLoad. It also declares the struct Fetched.
std::string WriteFetchAndLoad(Emitter& emitter, const Hook& hook);

}  // namespace shapevm
