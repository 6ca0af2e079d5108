// The calls that a bundle is to serve: for each function, every choice of the sizes in the flags.
#pragma once

#include <cstdint>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "tools/model_flags.h"
#include "tools/names.h"
#include "vm/format/module.h"

namespace shapevm::tools {

// One function's calls.
class Sweep {
 public:
  static constexpr int64_t kMaxCalls = 1 << 24;

  struct Call {
    std::vector<InputShape> inputs;
    Sizes counts;
  };

  // Axes that the function gives one name vary together, unless an input is loose and the flags
  // give them different sizes. `counts` are the values of --count.
  static absl::StatusOr<Sweep> Create(const vm::Module& module, int function,
                                      const ModelFlags& flags, absl::Span<const SizeSet> counts);

  int function() const { return function_; }
  const Ties& ties() const { return ties_; }
  bool has_ranges() const { return has_ranges_; }  // Of shapes.
  int64_t size() const { return size_; }
  absl::StatusOr<Call> At(int64_t number) const;

 private:
  // An axis of an input, or with no input a count.
  struct Place {
    std::optional<size_t> input;
    size_t position;
  };

  struct Variable {
    std::string name;
    bool loose = false;
    SizeSet sizes;
    std::vector<Place> places;
  };

  absl::Status AddVariable(Variable added, Place place);

  int function_ = 0;
  Ties ties_;
  Call blank_;  // With room for each variable's places.
  std::vector<Variable> variables_;
  bool has_ranges_ = false;
  int64_t size_ = 1;
};

struct Sweeps {
  std::vector<Sweep> sweeps;
  std::vector<bool> is_callee;        // By function: whether the module calls it.
  std::vector<absl::Status> skipped;  // Why a function that no other calls has no sweep.
  int64_t entry_count = 1;            // Of the functions in question that no other calls.
};

// For the function that the flags name, or else for each: it takes the flags that fit its inputs.
absl::StatusOr<Sweeps> ChooseSweeps(const vm::Module& module, const ModelFlags& flags,
                                    absl::Span<const SizeSet> counts);

}  // namespace shapevm::tools
