// Chooses among the kernels that could run a group. All of them give the same bits.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "ops/kernels/generate.h"
#include "ops/plan/options.h"
#include "ops/plan/tuning.h"

namespace shapevm {

// Whether a kernel needs no compile.
using IsCompiled = std::function<bool(const jit::KernelSource&)>;

struct Choice {
  std::vector<Kernel> kernels;
  std::vector<jit::KernelSource> sources;  // One for each.
  bool is_exact = true;
  bool is_stand_in = false;  // Whether it is tiled for other sizes.
  std::optional<Tunable> tunable;

  // What the gate refused of the first tiling, and why.
  std::optional<jit::Geometry> refused;
  std::string refusal;
};

// Serves the groups of one plan.
class Chooser {
 public:
  // `card` is `target` before the options lowered its limits.
  Chooser(const jit::Target& card, const jit::Target& target, const PlanOptions& options,
          const IsCompiled& is_compiled);

  // The best kernels in the form that the options prefer, unless those need a compile and others
  // do not. It adds their scratch memory to `slots`.
  Choice Choose(const Group& group, std::vector<Slot>& slots);

 private:
  enum class Form : uint8_t { kExact, kExactButOffsets, kGeneralButSizes, kGeneral };

  Choice TileAsUsual(const Group& group, std::vector<Slot>& slots, const Fit& fit) const;
  Choice Tile(const Group& group, std::vector<Slot>& slots, const Fit& fit) const;
  void ApplyTuning(Choice& choice, const Group& group, std::vector<Slot>& slots, Fit fit) const;
  Choice InForm(Choice choice, Form form) const;
  Choice General(const Group& group, std::vector<Slot>& slots,
                 std::optional<int> doublings = {}) const;
  Choice Preferred(const Group& group, std::vector<Slot>& slots);
  std::optional<Choice> FindCompiled(const Group& group, std::vector<Slot>& slots) const;

  jit::Target nominal_;
  const jit::Target& target_;
  const PlanOptions& options_;
  const IsCompiled& is_compiled_;
  absl::flat_hash_set<cache::Fingerprint> but_offsets_;  // The exact kernels so far, in that form.
  absl::flat_hash_set<cache::Fingerprint> to_compile_;
};

}  // namespace shapevm
