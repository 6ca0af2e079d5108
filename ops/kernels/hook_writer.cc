#include "ops/kernels/hook_writer.h"

#include <algorithm>
#include <numeric>

#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"

namespace shapevm {

using Kind = Expr::Kind;

absl::string_view TypeOf(const Expr& expr) { return expr.range ? "Index" : Name(expr.type); }

std::optional<Neighbors> FindNeighbors(ExprPool& exprs, ExprId index, int width, const Slot& slot) {
  if (width == 1) return Neighbors{index, false, SizeOf(slot.type)};
  LinearForm form = exprs.Linear(index);
  const ExprId lane = exprs.Coordinate(Variable::kLane, width);
  const auto* term = std::ranges::find(form.terms, lane, &LinearForm::Term::atom);
  if (term == form.terms.end() || std::abs(term->factor) != 1) return std::nullopt;
  const bool backward = term->factor < 0;
  form.terms.erase(term);
  if (backward) form.offset -= width - 1;

  int64_t elements = std::gcd<int64_t>(width, form.offset);
  for (const auto& [atom, factor] : form.terms) elements = std::gcd(elements, factor);
  const ExprId start = exprs.Sum(std::move(form));
  if (exprs[start].Uses(Variable::kLane)) return std::nullopt;
  return Neighbors{start, backward,
                   std::min(static_cast<int>(elements) * SizeOf(slot.type), slot.alignment)};
}

HookWriter::HookWriter(Emitter& emitter, Hook hook)
    : emitter_(emitter),
      exprs_(emitter.exprs()),
      hook_(std::move(hook)),
      varying_(1U << static_cast<int>(Variable::kLane)) {
  for (const Hook::Input& input : hook_.inputs) {
    if (absl::StrContains(input.text, "lane")) varying_ |= 1U << static_cast<int>(input.variable);
  }
}

std::string HookWriter::Write(const CarriedValues& available, const CarriedValues& to_save) && {
  for (const auto& [text, id] : available) {
    names_[id] = text;
    carried_.insert(id);
  }
  for (const auto& [text, value] : hook_.outputs) {
    const std::string name = Value(value);
    absl::StrAppend(&loop_, text, " = ", name, ";\n");
  }
  for (const Store& store : hook_.stores) WriteStore(store);
  for (const auto& [text, value] : to_save) {
    const std::string name = Value(value);
    absl::StrAppend(&loop_, text, " = ", name, ";\n");
  }

  std::vector<std::string> parameters;
  parameters.reserve(hook_.coordinates.size() + 1);
  for (const Variable each : hook_.coordinates) parameters.push_back("Index " + Name(each));
  parameters.push_back(hook_.parameters);
  const auto indent = [](const std::string& lines) {
    std::string indented = absl::StrReplaceAll("  " + lines, {{"\n", "\n  "}});
    return indented.erase(indented.size() - 2);
  };
  const std::string body = absl::StrCat(before_, "#pragma unroll\nfor (int lane = 0; lane < ",
                                        hook_.width, "; ++lane) {\n", indent(loop_), "}\n", after_);
  return "\n" +
         indent(absl::StrCat("DEVICE void ", hook_.name, "(", absl::StrJoin(parameters, ", "),
                             ") const {\n", indent(body), "}\n"));
}

std::string HookWriter::Declare(std::string& section, absl::string_view type,
                                absl::string_view value) {
  std::string name = absl::StrCat("e", name_count_++);
  absl::StrAppend(&section, type, " ", name, " = ", value, ";\n");
  return name;
}

std::string HookWriter::Value(ExprId id) {
  if (const auto found = names_.find(id); found != names_.end()) return found->second;
  const Expr expr = exprs_[id];
  if (expr.kind == Kind::kConstant) return Constant(expr);
  if (expr.range) emitter_.Cover(std::max(-expr.range->low, expr.range->high));
  if (expr.kind == Kind::kVariable) return VariableText(expr);
  if (expr.kind == Kind::kLoad) {
    if (std::optional<std::string> element = VectorLoad(expr)) return names_[id] = *element;
  }
  const std::string formula = Formula(expr);
  if (std::ranges::any_of(expr.operands, [&](ExprId each) { return carried_.contains(each); })) {
    carried_.insert(id);
  }
  return names_[id] =
             Declare(Varies(id) ? loop_ : before_, absl::StrCat("const ", TypeOf(expr)), formula);
}

std::string HookWriter::Constant(const Expr& expr) {
  if (expr.type == DType::kBool) return expr.number != 0 ? "true" : "false";
  if (expr.range) return emitter_.NameSize(Size::Kind::kIndex, expr.number);
  const Size::Kind kind = SizeOf(expr.type) == 8 ? Size::Kind::kBits64 : Size::Kind::kBits32;
  return absl::StrCat("FromBits<", Name(expr.type), ">(", emitter_.NameSize(kind, expr.number),
                      ")");
}

std::string HookWriter::VariableText(const Expr& expr) const {
  const auto variable = static_cast<Variable>(expr.number);
  const auto input = std::ranges::find(hook_.inputs, variable, &Hook::Input::variable);
  if (input != hook_.inputs.end()) return input->text;
  if (variable != hook_.along || hook_.width == 1) return Name(variable);
  return absl::StrCat("Quotient(", Name(variable), ", ", hook_.width, ")");
}

std::string HookWriter::Formula(const Expr& expr) {
  if (expr.kind == Kind::kSum) return SumFormula(expr);
  if (expr.kind == Kind::kScalar) return ScalarFormula(expr);
  std::string first = Value(expr.operands[0]);
  if (expr.kind == Kind::kQuotient || expr.kind == Kind::kModulo) {
    return absl::StrCat(expr.kind == Kind::kQuotient ? "Quotient(" : "Modulo(", first, ", ",
                        emitter_.NameSize(Size::Kind::kDivisor, expr.number), ")");
  }
  if (expr.kind == Kind::kLoad) {
    const std::string guard = Guard(expr.operands[1]);
    return absl::StrCat("LoadScalar<", Mutability(expr), ">(",
                        emitter_.NamePointer(static_cast<int>(expr.number), false), " + ", first,
                        guard, ")");
  }
  const std::string second = Value(expr.operands[1]);
  if (expr.kind == Kind::kAfter) return first;
  return absl::StrCat("CheckIndex(", first, ", ",
                      emitter_.NameSize(Size::Kind::kIndex, expr.number), ", ", second, ", ",
                      emitter_.NamePointer(Pointer::kFault, true), ")");
}

std::string HookWriter::SumFormula(const Expr& expr) {
  std::vector<std::string> terms;
  int64_t magnitude = std::abs(expr.number);  // Bounds every partial sum.
  for (size_t i = 0; i < expr.operands.size(); ++i) {
    terms.push_back(Value(expr.operands[i]));
    if (expr.factors[i] != 1) {
      absl::StrAppend(&terms.back(), " * ", emitter_.NameSize(Size::Kind::kIndex, expr.factors[i]));
    }
    const Range& range = *exprs_[expr.operands[i]].range;
    magnitude += std::abs(expr.factors[i]) * std::max(-range.low, range.high);
  }
  if (expr.number != 0) terms.push_back(emitter_.NameSize(Size::Kind::kIndex, expr.number));
  emitter_.Cover(magnitude);
  return absl::StrJoin(terms, " + ");
}

// x, if the expression is erf(x) + 1 in f32, as in GELU.
std::optional<ExprId> HookWriter::AsErfPlusOne(const Expr& expr) const {
  if (!expr.Is(ScalarOp::kAdd) || expr.type != DType::kF32) return std::nullopt;
  for (const int side : {0, 1}) {
    const Expr& erf = exprs_[expr.operands[side]];
    if (erf.Is(ScalarOp::kErf) && exprs_.AsFloat(expr.operands[1 - side]) == 1.0)
      return erf.operands[0];
  }
  return std::nullopt;
}

std::string HookWriter::ScalarFormula(const Expr& expr) {
  if (const std::optional<ExprId> x = AsErfPlusOne(expr)) return "ErfPlusOne(" + Value(*x) + ")";
  std::vector<std::string> operands;
  operands.reserve(expr.operands.size());
  for (const ExprId operand : expr.operands) operands.push_back(Value(operand));

  // The template argument is the type that the operation works in.
  const Expr& last = exprs_[expr.operands.back()];
  absl::string_view type = TypeOf(expr);
  if (expr.op == ScalarOp::kBitcast && last.range) operands[0] = "i64(" + operands[0] + ")";
  if (expr.op >= ScalarOp::kEqual && expr.op <= ScalarOp::kLessEqual) {
    type = exprs_[expr.operands[0]].range ? TypeOf(last) : Name(last.type);
  }
  return absl::StrCat(CamelCase(Name(expr.op)), "<", type, ">(", absl::StrJoin(operands, ", "),
                      ")");
}

absl::string_view HookWriter::Mutability(const Expr& load) const {
  return emitter_.slot(static_cast<int>(load.number)).constant ? "kConstant" : "kVariable";
}

std::string HookWriter::Guard(ExprId guard) {
  return exprs_.AsConstant(guard) ? "" : ", " + Value(guard);
}

std::optional<HookWriter::Run> HookWriter::AsRun(int slot, ExprId index, bool writes) {
  if (hook_.width == 1) return std::nullopt;
  const std::optional<Neighbors> run =
      FindNeighbors(exprs_, index, hook_.width, emitter_.slot(slot));
  if (!run) return std::nullopt;
  const std::string offset = Value(run->start);
  if (Varies(run->start)) return std::nullopt;
  return Run{absl::StrCat(emitter_.NamePointer(slot, writes), " + ", offset),
             run->backward ? absl::StrCat(hook_.width - 1, " - lane") : "lane", run->access_bytes};
}

std::optional<std::string> HookWriter::VectorLoad(const Expr& load) {
  const std::string guard = Guard(load.operands[1]);
  if (Varies(load.operands[1])) return std::nullopt;
  const std::optional<Run> run = AsRun(static_cast<int>(load.number), load.operands[0], false);
  if (!run) return std::nullopt;
  const std::string name =
      Declare(before_, "const auto",
              absl::StrCat("LoadVector<", Mutability(load), ", ", hook_.width, ", ",
                           run->access_bytes, ">(", run->address, guard, ")"));
  return absl::StrCat(name, "[", run->lane, "]");
}

void HookWriter::WriteStore(const Store& store) {
  if (const std::optional<Run> run = AsRun(store.slot, store.index, true)) {
    // Halves are rounded two at a time.
    const Expr stored = exprs_[store.value];
    const bool rounds = IsHalf(stored.type) && stored.Is(ScalarOp::kCast) &&
                        exprs_[stored.operands[0]].type == DType::kF32;
    const std::string value = Value(rounds ? stored.operands[0] : store.value);
    const absl::string_view type = Name(emitter_.slot(store.slot).type);
    const std::string name = Declare(before_, VectorType(rounds ? "f32" : type, hook_.width), "{}");
    absl::StrAppend(&loop_, name, "[", run->lane, "] = ", value, ";\n");
    absl::StrAppend(&after_, "StoreVector<", run->access_bytes, ">(", run->address, ", ",
                    rounds ? absl::StrCat("Narrow<", type, ">(", name, ")") : name, ");\n");
    return;
  }
  const std::string value = Value(store.value);
  const std::string index = Value(store.index);
  absl::StrAppend(&loop_, emitter_.NamePointer(store.slot, true), "[", index, "] = ", value, ";\n");
}

}  // namespace shapevm
