#include "tools/vmc/sweep.h"

#include <algorithm>
#include <set>

#include "base/status.h"
#include "tools/vmc/call.h"

namespace shapevm::tools {
namespace {

std::vector<bool> FindCallees(const vm::Module& module) {
  std::vector<bool> is_callee(module.functions().size());
  for (size_t caller = 0; caller < is_callee.size(); ++caller) {
    for (const vm::Instruction& instruction : module.functions()[caller].instructions) {
      if (instruction.opcode == vm::Opcode::kCallFunction && instruction.target != caller) {
        is_callee[instruction.target] = true;
      }
    }
  }
  return is_callee;
}

bool Fits(const std::vector<SizeSet>& sizes, const vm::Parameter& input) {
  const auto fits = [](const SizeSet& set, const vm::Dimension& dimension) {
    return dimension.size == vm::Dimension::kOpen || set.Contains(dimension.size);
  };
  return !input.shape || std::ranges::equal(sizes, *input.shape, fits);
}

// The shapes and ties that are meant for this function among others.
ModelFlags FlagsFor(const vm::Function& function, const ModelFlags& all) {
  ModelFlags flags;
  for (const vm::Parameter& input : function.inputs) {
    const auto flag = all.shapes.find(input.name);
    if (flag != all.shapes.end() && Fits(flag->second, input)) flags.shapes.insert(*flag);
  }
  for (const std::string& tie : all.ties) {
    if (ResolveTies({tie}, NamesOf(function.inputs), NamesOf(function.outputs)).ok()) {
      flags.ties.push_back(tie);
    }
  }
  return flags;
}

absl::Status CheckAllUsed(const ModelFlags& flags, const std::set<std::string>& shapes,
                          const std::set<std::string>& ties) {
  for (const auto& [name, sizes] : flags.shapes) {
    if (shapes.contains(name)) continue;
    return Invalid("--shape: no function has an input ", Quote(name), " that takes this shape");
  }
  for (const std::string& tie : flags.ties) {
    if (ties.contains(tie)) continue;
    return Invalid("--tie: no function has the output and the input in ", Quote(tie));
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Sweep> Sweep::Create(const vm::Module& module, int function, const ModelFlags& flags,
                                    absl::Span<const SizeSet> counts) {
  const vm::Function& callee = module.functions()[function];
  const std::vector<std::string> names = NamesOf(callee.inputs);
  Sweep sweep;
  sweep.function_ = function;
  sweep.blank_ = {DescribeInputs(callee), Sizes(counts.size())};
  ASSIGN_OR_RETURN(sweep.ties_, ResolveTies(flags.ties, names, NamesOf(callee.outputs)));
  for (const auto& [name, axes] : flags.shapes) {
    const size_t index = std::ranges::find(names, name) - names.begin();
    if (index == names.size()) return NoSuchName("input", name, names);
    InputShape& input = sweep.blank_.inputs[index];
    input.actual = Sizes(axes.size());
    for (size_t axis = 0; axis < axes.size(); ++axis) {
      const bool is_declared = input.declared && input.declared->size() == axes.size();
      const std::string size_name = is_declared ? (*input.declared)[axis].name : "";
      RETURN_IF_ERROR(
          sweep.AddVariable({size_name, callee.inputs[index].loose, axes[axis]}, {index, axis}));
      sweep.has_ranges_ |= axes[axis].HasRange();
    }
  }
  for (size_t i = 0; i < counts.size(); ++i) {
    RETURN_IF_ERROR(sweep.AddVariable({.sizes = counts[i]}, {std::nullopt, i}));
  }
  RETURN_IF_ERROR(sweep.At(0).status());
  return sweep;
}

absl::Status Sweep::AddVariable(Variable added, Place place) {
  for (Variable& known : variables_) {
    if (added.name.empty() || known.name != added.name) continue;
    if (known.sizes == added.sizes) {
      known.places.push_back(place);
      return absl::OkStatus();
    }
    if (known.loose || added.loose) continue;
    return Invalid("--shape gives the dimension ", Quote(added.name),
                   " different sizes in two places");
  }
  if (added.sizes.size() > kMaxCalls / size_) {
    return Invalid("the ranges make more than ", kMaxCalls, " calls, and each must be planned");
  }
  size_ *= added.sizes.size();
  variables_.emplace_back(std::move(added)).places = {place};
  return absl::OkStatus();
}

absl::StatusOr<Sweep::Call> Sweep::At(int64_t number) const {
  Call call = blank_;
  for (const Variable& variable : variables_) {
    for (const auto& [input, position] : variable.places) {
      Sizes& sizes = input ? call.inputs[*input].actual.value() : call.counts;
      sizes[position] = variable.sizes.At(number % variable.sizes.size());
    }
    number /= variable.sizes.size();
  }
  RETURN_IF_ERROR(ResolveShapes({}, absl::MakeSpan(call.inputs)));
  return call;
}

absl::StatusOr<Sweeps> ChooseSweeps(const vm::Module& module, const ModelFlags& flags,
                                    absl::Span<const SizeSet> counts) {
  const std::vector<vm::Function>& functions = module.functions();
  if (!flags.function.empty() || functions.size() == 1) {
    ASSIGN_OR_RETURN(const int index,
                     flags.function.empty() ? 0 : module.FindFunction(flags.function));
    ASSIGN_OR_RETURN(Sweep sweep, Sweep::Create(module, index, flags, counts));
    return Sweeps{{std::move(sweep)}, std::vector<bool>(functions.size())};
  }

  Sweeps chosen = {.is_callee = FindCallees(module)};
  chosen.entry_count = std::ranges::count(chosen.is_callee, false);
  std::set<std::string> used_shapes;
  std::set<std::string> used_ties;
  for (int index = 0; index < functions.size(); ++index) {
    const ModelFlags own = FlagsFor(functions[index], flags);
    for (const auto& [name, sizes] : own.shapes) used_shapes.insert(name);
    used_ties.insert(own.ties.begin(), own.ties.end());
    if (absl::StatusOr<Sweep> sweep = Sweep::Create(module, index, own, counts); sweep.ok()) {
      chosen.sweeps.push_back(*std::move(sweep));
    } else if (!chosen.is_callee[index]) {
      chosen.skipped.push_back(
          Annotate(sweep.status(), "function " + Quote(functions[index].name)));
    }
  }
  RETURN_IF_ERROR(CheckAllUsed(flags, used_shapes, used_ties));
  return chosen;
}

}  // namespace shapevm::tools
