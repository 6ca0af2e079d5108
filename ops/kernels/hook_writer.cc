#include "ops/kernels/hook_writer.h"

#include <algorithm>
#include <bit>
#include <numeric>

#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "ops/kernels/dequantize.h"

namespace shapevm {

using Kind = Expr::Kind;

namespace {

// Whether a quotient or a modulo is that of the lane itself, by a power of two.
bool DividesLane(const ExprPool& exprs, const Expr& expr) {
  return IsLane(exprs[expr.operands[0]]) && std::has_single_bit(static_cast<uint64_t>(expr.number));
}

}  // namespace

absl::string_view TypeOf(const Expr& expr) { return expr.range ? "Index" : Name(expr.type); }

std::optional<Neighbors> FindNeighbors(ExprPool& exprs, ExprId index, int width, const Slot& slot) {
  if (width == 1) return Neighbors{index, false, 1, SizeOf(slot.type)};
  LinearForm form = exprs.Linear(index);
  const auto* term = std::ranges::find_if(form.terms, [&](const LinearForm::Term& each) {
    return exprs[each.atom].Uses(Variable::kLane);
  });
  if (term == form.terms.end() || std::abs(term->factor) != 1) return std::nullopt;
  const Expr& atom = exprs[term->atom];
  const int repeats =
      atom.kind == Kind::kQuotient && DividesLane(exprs, atom) ? static_cast<int>(atom.number) : 1;
  if ((repeats == 1 && !IsLane(atom)) || width % repeats != 0) return std::nullopt;
  const int count = width / repeats;
  const bool backward = term->factor < 0;
  form.terms.erase(term);
  if (backward) form.offset -= count - 1;

  int64_t elements = std::gcd<int64_t>(count, form.offset);
  for (const LinearForm::Term& each : form.terms) elements = std::gcd(elements, each.factor);
  const ExprId start = exprs.Sum(std::move(form));
  if (exprs[start].Uses(Variable::kLane)) return std::nullopt;
  return Neighbors{start, backward, repeats,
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
  if (hook_.loaded) WriteLoaded(*hook_.loaded);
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
    if (const std::optional<Run> run = AsRun(expr)) {
      const std::string vector = LoadRun(expr, *run);
      return names_[id] = absl::StrCat(vector, "[", run->lane, "]");
    }
  }
  const std::string formula = Formula(expr);
  // A special form may have skipped an operand, and read what lies beneath it.
  const auto is_carried = [&](ExprId each) { return carried_.contains(each); };
  if (!carried_.empty() && std::ranges::any_of(exprs_.Reach({id}), is_carried)) carried_.insert(id);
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
    // A lane's place in a packed byte is as constant as the vector's width.
    const std::string divisor = DividesLane(exprs_, expr)
                                    ? absl::StrCat(expr.number)
                                    : emitter_.NameSize(Size::Kind::kDivisor, expr.number);
    return absl::StrCat(expr.kind == Kind::kQuotient ? "Quotient(" : "Modulo(", first, ", ",
                        divisor, ")");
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
  const int count = hook_.width / run->repeats;
  const std::string lane = run->repeats == 1 ? "lane" : absl::StrCat("lane / ", run->repeats);
  return Run{absl::StrCat(emitter_.NamePointer(slot, writes), " + ", offset),
             run->backward ? absl::StrCat(count - 1, " - ", lane) : lane, count, run->backward,
             run->access_bytes};
}

std::optional<HookWriter::Run> HookWriter::AsRun(const Expr& load) {
  Guard(load.operands[1]);  // Whether a guard is carried shows once it is written.
  if (Varies(load.operands[1])) return std::nullopt;
  return AsRun(static_cast<int>(load.number), load.operands[0], false);
}

std::string HookWriter::LoadRun(const Expr& load, const Run& run) {
  return Declare(before_, "const auto",
                 absl::StrCat("LoadVector<", Mutability(load), ", ", run.count, ", ",
                              run.access_bytes, ">(", run.address, Guard(load.operands[1]), ")"));
}

// The formula for all lanes of `value`, if they are whole words of packed weights.
std::optional<std::string> HookWriter::Dequantized(ExprId value) {
  const std::optional<Dequantizing> parts = AsDequantizing(exprs_, value);
  if (!parts || !hook_.inputs.empty() || hook_.width * parts->bits % 32 != 0) return std::nullopt;
  const Expr load = exprs_[parts->load];
  const std::optional<Run> run = AsRun(load);
  if (!run || run->backward || 8 * run->count != hook_.width * parts->bits) return std::nullopt;

  const std::string bytes = LoadRun(load, *run);
  const std::string zero_point = Value(parts->zero_point);
  const std::string scale = Value(parts->scale);
  const std::string values =
      absl::StrCat("Dequantize<", parts->bits, ">(", bytes, ", ", zero_point, ", ", scale, ")");
  const DType type = exprs_[value].type;
  return type == exprs_[parts->scale].type ? values
                                           : absl::StrCat("Narrow<", Name(type), ">(", values, ")");
}

void HookWriter::WriteLoaded(ExprId value) {
  std::optional<std::string> whole = Dequantized(value);
  if (!whole && hook_.width > 1 && IsHalf(exprs_[value].type) &&
      exprs_[value].Is(ScalarOp::kCast)) {
    whole = Collect(value, "lane");
  }
  if (whole) return absl::StrAppend(&after_, "values = ", *whole, ";\n");
  const std::string element = Value(value);
  absl::StrAppend(&loop_, "values[lane] = ", element, ";\n");
}

// Gathers each lane's value into a vector, whose name or formula it returns for use after the loop.
std::string HookWriter::Collect(ExprId value, absl::string_view lane) {
  // Halves are rounded two at a time.
  const Expr expr = exprs_[value];
  const bool rounds =
      IsHalf(expr.type) && expr.Is(ScalarOp::kCast) && exprs_[expr.operands[0]].type == DType::kF32;
  const std::string element = Value(rounds ? expr.operands[0] : value);
  const std::string name =
      Declare(before_, VectorType(rounds ? "f32" : Name(expr.type), hook_.width), "{}");
  absl::StrAppend(&loop_, name, "[", lane, "] = ", element, ";\n");
  return rounds ? absl::StrCat("Narrow<", Name(expr.type), ">(", name, ")") : name;
}

void HookWriter::WriteStore(const Store& store) {
  if (const std::optional<Run> run = AsRun(store.slot, store.index, true)) {
    const std::string values = Collect(store.value, run->lane);
    absl::StrAppend(&after_, "StoreVector<", run->access_bytes, ">(", run->address, ", ", values,
                    ");\n");
    return;
  }
  const std::string value = Value(store.value);
  const std::string index = Value(store.index);
  absl::StrAppend(&loop_, emitter_.NamePointer(store.slot, true), "[", index, "] = ", value, ";\n");
}

}  // namespace shapevm
