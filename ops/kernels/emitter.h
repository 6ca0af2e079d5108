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

// A hook's signature and each of its uses are written from this. One with only a type is a tag,
// which picks among hooks of the same name.
struct HookParameter {
  template <typename Value>
  struct Part {
    Value value;
    Code path;  // What follows the parameter's name, such as a subscript.
  };

  static HookParameter Input(std::string type, Variable result) {
    return {std::move(type), Name(result), {{result}}};
  }
  static HookParameter Output(const std::string& type, std::string name, ExprId value) {
    return {type + "&", std::move(name), {}, {{value}}};
  }

  std::string type;
  std::string name;
  std::vector<Part<Variable>> inputs;
  std::vector<Part<ExprId>> outputs;   // A part that all lanes share gets the first one's value.
  std::vector<Part<ExprId>> computed;  // By an earlier pass.
};

// A method that a skeleton calls. It handles `width` neighboring elements, its lanes.
struct Hook {
  std::string name;
  std::vector<Variable> coordinates;      // Its first parameters.
  std::vector<HookParameter> parameters;  // The next.

  Variable along = Variable::kColumn;  // That coordinate is a multiple of the width.
  int width = 1;

  std::vector<Store> stores;
  std::optional<ExprId> loaded;  // Fills a last parameter, a Vector of its type.
  std::vector<ExprId> fetches;   // Loads that it only makes for later passes.
  bool precedes_wait = false;    // Whether its loads are meant to start before the PDL wait.
};

// Load(coordinates..., parameters..., values), which fills `values`.
Hook LoadHook(std::vector<Variable> coordinates, Variable along, int width, ExprId value,
              std::vector<HookParameter> parameters = {});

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

inline std::string PassTag(int number) { return absl::StrCat("Pass<", number, ">"); }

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

// Its traits are the tiling, which is constant in every form.
class Emitter : public Traits {
 public:
  // `name` is the kernel's, `header` a path under ops/kernels, and `function` the skeleton in it.
  Emitter(const Job& job, std::string name, std::string header, std::string function);

  // A copy of the group's, which a family may extend.
  ExprPool& exprs() { return exprs_; }
  const Job& job() const { return job_; }
  const Slot& slot(int number) const { return job_.slots[number]; }

  // The method name(tag), by which a skeleton finds a field that belongs to `tag`.
  void AddGetter(absl::string_view type, absl::string_view name, absl::string_view tag,
                 absl::string_view value);

  // Numbers from shapes. An argument is never a constant, for kernels that differ in nothing else.
  void AddSize(std::string name, Size value);
  void AddArgument(std::string name, Size value);
  void AddFloat(std::string name, float value);  // As its bits.

  // A number that a hook needs. Each use gets its own name, so that which numbers happen to be
  // equal does not shape the source.
  std::string NameQuantity(Quantity::Kind kind, Size value);

  // Makes sure that Index can hold `magnitude`.
  void Cover(Size magnitude);

  void AddPointer(std::string name, absl::string_view type, int slot, bool writes);
  std::string NamePointer(int slot, bool writes);
  std::string NameTensorMap(int slot, TensorMap map);  // It fills in the name and the pointer.

  // For a LoadHook.
  std::optional<PlainVector> AsPlainVector(const Hook& hook);

  void AddHook(const Hook& hook);

  // A LoadHook in two halves, so that a skeleton can keep many loads under way. Fetch only starts
  // them, into a Fetched&, and Load computes the values from that.
  void AddFetchAndLoad(const Hook& hook);

  // Hooks that are called in this order for the same elements. If `carry`, what one has loaded or
  // computed reaches the later ones through a reference to `type`, which it adds to their
  // parameters.
  void AddPasses(absl::Span<const Hook> hooks, bool carry, const std::string& type = "Carried");

  Kernel Finish(Size blocks, int threads, int64_t shared_bytes = 0) &&;

 private:
  // The hook as it is written: for the sizes that the kernel knows, and in terms of lanes.
  Hook Vectorize(Hook hook);

  const Job& job_;
  ExprPool exprs_;
  Kernel kernel_;
  std::string methods_;
};

// A FetchHook of constants alone, which may run before the PDL wait.
Hook FetchConstantsHook(Emitter& emitter, absl::Span<const Hook> later);

}  // namespace shapevm
