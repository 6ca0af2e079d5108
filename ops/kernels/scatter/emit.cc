// Generates scatters.
#include "base/math.h"
#include "ops/kernels/emitter.h"

namespace shapevm {
namespace {

// Atomics need whole words, and the order of a float product would show in its result. A float sum
// is the one result that may depend on timing.
bool SuitsAtomics(Combiner combiner, DType type) {
  return SizeOf(type) >= 4 && combiner != Combiner::kReplace &&
         !(combiner == Combiner::kProduct && IsFloat(type));
}

}  // namespace

std::vector<Kernel> Generate(const Job& job, const family::Scatter& scatter) {
  const Slot destination = job.slots[scatter.updates[0].slot];
  const int number_bytes = scatter.columns > INT32_MAX ? 8 : 4;
  std::vector<absl::string_view> steps = {"kClear", "kEnter", "kApply"};
  int heads = Pointer::kNull;
  int next = Pointer::kNull;
  if (scatter.unique || scatter.columns == 1) {
    steps = {"kDirect"};
  } else if (SuitsAtomics(scatter.combiner, destination.type)) {
    steps = {"kAtomic"};
  } else {
    heads = job.AddScratch(destination.count * number_bytes);
    if (scatter.combiner != Combiner::kReplace)
      next = job.AddScratch((scatter.columns + 1) * number_bytes);
  }

  const int threads = job.Threads(256);
  const absl::string_view number = number_bytes == 8 ? "u64" : "u32";
  const bool replaces = scatter.combiner == Combiner::kReplace;
  std::vector<Kernel> kernels;
  for (const absl::string_view step : steps) {
    Emitter emitter(job, "scatter", "scatter/scatter.cuh", "Scatter");
    emitter.AddPointer("heads", number, heads, true);
    emitter.AddPointer("next", number, next, true);
    emitter.AddSize("columns", scatter.columns);
    emitter.Enum("kStep", "Step", step);
    emitter.Type("Stored", Name(destination.type));
    emitter.Type("Number", number);
    emitter.Type("Combiner",
                 CombinerType(scatter.combiner,
                              replaces ? destination.type : ComputeType(destination.type)));
    const int count = static_cast<int>(scatter.updates.size());
    emitter.Constant("kUpdates", count);
    for (int i = 0; i < count; ++i) {
      const auto& [slot, index, value] = scatter.updates[i];
      emitter.AddGetter("Stored*", "Elements", PassTag(i), emitter.NamePointer(slot, true));
      emitter.AddHook({"Load",
                       {Variable::kColumn},
                       {{PassTag(i)},
                        HookParameter::Output("Index", "index", index),
                        HookParameter::Output("Stored", "update", value)}});
    }
    kernels.push_back(
        std::move(emitter).Finish(count * CeilDiv(scatter.columns, threads), threads));
    kernels.back().waits_itself = true;
  }
  return kernels;
}

}  // namespace shapevm
