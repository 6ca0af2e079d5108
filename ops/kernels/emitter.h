// Assembles a kernel from a skeleton, its tiling's constants, and hooks made from expressions.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/string_view.h"
#include "ops/kernels/code.h"
#include "ops/kernels/generate.h"

namespace shapevm {

// A method that a skeleton calls. It handles `width` neighboring elements, its lanes.
struct Hook {
  // Where a Result variable is found among the parameters.
  struct Input {
    Variable variable;
    Code place;
  };
  // A place that all lanes share gets the first one's value.
  struct Output {
    Code place;
    ExprId value;
  };

  std::string name;
  std::vector<Variable> coordinates;    // Its first parameters.
  std::vector<std::string> parameters;  // The next, in C++.

  Variable along = Variable::kColumn;  // That coordinate is a multiple of the width.
  int width = 1;

  std::vector<Input> inputs;
  std::optional<ExprId> loaded;  // Fills a last parameter, a Vector of its type.
  std::vector<Output> outputs;
  std::vector<Store> stores;
  std::vector<ExprId> fetches;  // Loads that it only makes for later passes.
};

// Load(coordinates..., values), which fills `values`.
Hook LoadHook(std::vector<Variable> coordinates, Variable along, int width, ExprId value);

// Store(coordinates..., values). Each lane has `count` of them: the Results from `first` on.
Hook StoreHook(std::vector<Variable> coordinates, DType type, Variable along, int width,
               std::vector<Store> stores, int first = 0, int count = 1);

// The pass Fetch(coordinates...), which makes ahead of time those loads of the `later`
// hooks that depend on coordinates alone.
Hook FetchHook(const ExprPool& exprs, absl::Span<const Hook> later);

// "Vector<f32, 4>".
inline std::string VectorType(absl::string_view element, int width) {
  return absl::StrCat("Vector<", element, ", ", width, ">");
}

// "SumOf<f32>".
std::string CombinerType(Combiner combiner, DType type);

// "arg_max" as "ArgMax".
std::string CamelCase(absl::string_view name);

// A hook's value as one aligned access, which a skeleton may then copy without looking at it.
struct PlainVector {
  int slot;
  ExprId index;
  ExprId guard;
  int bytes;
};

class Emitter {
 public:
  // `name` is the kernel's, `header` a path under ops/kernels, and `function` the skeleton in it.
  Emitter(const Job& job, std::string name, std::string header, std::string function);

  // A copy of the group's, which a family may extend.
  ExprPool& exprs() { return exprs_; }
  const Slot& slot(int number) const { return job_.slots[number]; }

  // Parts of the tiling, which are constants in every form.
  void Constant(absl::string_view name, int64_t value);
  void Flag(absl::string_view name, bool value);
  void Type(absl::string_view name, absl::string_view type);
  void Member(absl::string_view text);

  // Numbers from shapes. An argument is never a constant, for kernels that differ in nothing else.
  void AddSize(std::string name, int64_t value);
  void AddArgument(std::string name, int64_t value);
  void AddFloat(std::string name, float value);  // As its bits.

  // A number that a hook needs. Each use gets its own name, so that which numbers happen to be
  // equal does not shape the source.
  std::string NameSize(Size::Kind kind, int64_t value);

  // Makes sure that Index can hold `magnitude`.
  void Cover(int64_t magnitude);

  void AddPointer(std::string name, absl::string_view type, int slot, bool writes);
  std::string NamePointer(int slot, bool writes);

  void AddTensorMap(std::string name, int slot, int64_t offset, jit::TensorMapRecipe recipe);

  // For a LoadHook.
  std::optional<PlainVector> AsPlainVector(const Hook& hook);

  void AddHook(const Hook& hook);

  // Hooks that are called in this order for the same elements. If `carry`, what one has loaded or
  // computed reaches the later ones through a Carried&, which it adds to their parameters.
  void AddPasses(absl::Span<const Hook> hooks, bool carry);

  Kernel Finish(int64_t blocks, int threads, int64_t shared_bytes = 0) &&;

 private:
  const Job& job_;
  ExprPool exprs_;
  Kernel kernel_;
  std::string hooks_;
};

}  // namespace shapevm
