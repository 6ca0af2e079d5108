#include "ops/kernels/hook_writer.h"

#include <algorithm>
#include <bit>

#include "absl/strings/str_join.h"
#include "ops/kernels/dequantize.h"

namespace shapevm {

using Kind = Expr::Kind;

namespace {

// Whether a quotient or a modulo is that of the lane itself, by a power of two.
bool DividesLane(const ExprPool& exprs, const Expr& expr) {
  return IsLane(exprs[expr.operands[0]]) && !expr.number.is_open() &&
         std::has_single_bit(static_cast<uint64_t>(expr.number));
}

// The other operand, if the expression adds 1 to an `op` in f32.
std::optional<ExprId> AsOnePlus(const ExprPool& exprs, const Expr& expr, ScalarOp op) {
  if (!expr.Is(ScalarOp::kAdd) || expr.type != DType::kF32) return std::nullopt;
  for (const int side : {0, 1}) {
    if (exprs[expr.operands[side]].Is(op) && exprs.AsFloat(expr.operands[1 - side]) == 1.0)
      return expr.operands[side];
  }
  return std::nullopt;
}

// A formula's scope follows from the Code that it is made of, whichever operands it skips.
class HookWriter {
 public:
  HookWriter(Emitter& emitter, const Hook& hook)
      : emitter_(emitter), exprs_(emitter.exprs()), hook_(hook) {}

  std::string Write() && {
    std::vector<std::string> signature;
    signature.reserve(hook_.coordinates.size());
    for (const Variable each : hook_.coordinates) signature.push_back("Index " + Name(each));
    for (const HookParameter& each : hook_.parameters) {
      signature.push_back(each.name.empty() ? each.type : each.type + " " + each.name);
      for (const auto& [result, path] : each.inputs) inputs_[result] = {each.name, path};
      for (const auto& [id, path] : each.computed) written_[id] = {each.name, path};
    }
    if (hook_.loaded) signature.push_back(WriteLoaded(*hook_.loaded));
    for (const Store& store : hook_.stores) WriteStore(store);
    for (const HookParameter& each : hook_.parameters) {
      for (const auto& [id, path] : each.outputs) WriteOutput({each.name, path}, id);
    }
    return absl::StrCat("\n  DEVICE void ", hook_.name, "(", absl::StrJoin(signature, ", "),
                        ") const {\n", body_.ToString(hook_.width), "  }\n");
  }

  // Makes this hook start the loads of `value`, which the `later` one then finds in `fields`.
  void FetchFor(HookWriter& later, ExprId value, Traits& fields) {
    int count = 0;
    exprs_.Reach({value}, [&](ExprId id) {
      const Expr load = exprs_[id];
      if (load.kind != Kind::kLoad) return false;
      const std::string name = absl::StrCat("f", count++);
      const std::string field = "fetched." + name;
      if (!load.Uses(Variable::kLane)) {
        fields.Member(absl::StrCat(Name(load.type), " ", name, ";"));
        body_.InLoop({field, " = ", Value(id)});
        later.written_[id] = field;
        return true;
      }
      // In whole words, or the compiler would wait for the load in order to take them apart.
      std::optional<VectorAccess> access = AsVectorAccess(id);
      const int bytes = access ? access->count * SizeOf(load.type) : 0;
      if (!access || bytes % 4 != 0) return false;
      const std::string words = VectorType("u32", bytes / 4);
      fields.Member(absl::StrCat(words, " ", name, ";"));
      body_.AfterLoop(
          absl::StrCat(field, " = Bitcast<", words, ">(", LoadVector(id, *access), ")"));
      access->fetched =
          absl::StrCat("Bitcast<", VectorType(Name(load.type), access->count), ">(", field, ")");
      later.fetched_.emplace(id, *std::move(access));
      return true;
    });
  }

 private:
  // An access to neighboring elements, forward or backward.
  struct VectorAccess : Neighbors {
    int count;
    std::string address;
    std::string guard;
    Code element;         // The lane's.
    std::string fetched;  // The vector, if an earlier hook has loaded it.
  };

  // A name or a term for the expression, after writing whatever that takes.
  Code Value(ExprId id) {
    if (const auto found = written_.find(id); found != written_.end()) return found->second;
    const Expr expr = exprs_[id];
    if (expr.kind == Kind::kConstant) return Constant(expr);
    if (expr.range) emitter_.Cover(expr.range->Magnitude());
    if (expr.kind == Kind::kVariable) return VariableCode(expr.variable());
    const std::optional<VectorAccess> access =
        expr.kind == Kind::kLoad ? AsVectorAccess(id) : std::nullopt;
    const Code value = access ? Code(LoadVector(id, *access), "[", access->element, "]")
                              : body_.Declare(absl::StrCat("const ", TypeOf(expr)), Formula(expr));
    return written_[id] = value;
  }

  Code Constant(const Expr& expr) {
    if (expr.type == DType::kBool) return expr.number != 0 ? "true" : "false";
    if (expr.range) return emitter_.NameQuantity(Quantity::Kind::kOffset, expr.number);
    const Quantity::Kind kind =
        SizeOf(expr.type) == 8 ? Quantity::Kind::kBits64 : Quantity::Kind::kBits32;
    return {"FromBits<", Name(expr.type), ">(", emitter_.NameQuantity(kind, expr.number), ")"};
  }

  Code VariableCode(Variable variable) const {
    if (variable == Variable::kLane) return Code::Lane();
    if (const auto input = inputs_.find(variable); input != inputs_.end()) return input->second;
    if (variable != hook_.along || hook_.width == 1) return Name(variable);
    return {"Quotient(", Name(variable), ", ", hook_.width, ")"};
  }

  Code Formula(const Expr& expr) {
    if (expr.kind == Kind::kSum) return SumFormula(expr);
    if (expr.kind == Kind::kScalar) return ScalarFormula(expr);
    Code first = Value(expr.operands[0]);
    if (expr.kind == Kind::kQuotient || expr.kind == Kind::kModulo) {
      // A lane's place in a packed byte is as constant as the vector's width.
      const std::string divisor =
          DividesLane(exprs_, expr) ? absl::StrCat(int64_t{expr.number})
                                    : emitter_.NameQuantity(Quantity::Kind::kDivisor, expr.number);
      return {expr.kind == Kind::kQuotient ? "Quotient(" : "Modulo(", first, ", ", divisor, ")"};
    }
    if (expr.kind == Kind::kLoad) {
      const Code guard = Guard(expr);
      const std::string pointer = emitter_.NamePointer(static_cast<int>(expr.number), false);
      return {"LoadScalar<", Mutability(expr), ">(", pointer, " + ", first, guard, ")"};
    }
    const Code second = Value(expr.operands[1]);
    if (expr.kind == Kind::kAfter) return first;
    const std::string size = emitter_.NameQuantity(Quantity::Kind::kIndex, expr.number);
    const std::string fault = emitter_.NamePointer(Pointer::kFault, true);
    return {"CheckIndex(",           first, ", ",  size, ", ", second, ", ",
            Value(expr.operands[2]), ", ",  fault, ")"};
  }

  Code SumFormula(const Expr& expr) {
    Code sum;
    Size magnitude = Magnitude(expr.number);  // Bounds every partial sum.
    for (size_t i = 0; i < expr.operands.size(); ++i) {
      sum = {sum, i > 0 ? " + " : "", Value(expr.operands[i])};
      if (!Same(expr.factors[i], 1)) {
        sum = {sum, " * ", emitter_.NameQuantity(Quantity::Kind::kIndex, expr.factors[i])};
      }
      magnitude += Magnitude(expr.factors[i]) * exprs_[expr.operands[i]].range->Magnitude();
    }
    if (!Same(expr.number, 0))
      sum = {sum, " + ", emitter_.NameQuantity(Quantity::Kind::kOffset, expr.number)};
    emitter_.Cover(magnitude);
    return sum;
  }

  Code ScalarFormula(const Expr& expr) {
    if (const auto erf = AsOnePlus(exprs_, expr, ScalarOp::kErf))
      return {"ErfPlusOne(", Value(exprs_[*erf].operands[0]), ")"};
    if (expr.Is(ScalarOp::kDiv) && exprs_.AsFloat(expr.operands[0]) == 1.0) {
      if (const auto power = AsOnePlus(exprs_, exprs_[expr.operands[1]], ScalarOp::kExp))
        return {"InverseOfOnePlus(", Value(*power), ")"};
    }
    Code operands = Value(expr.operands[0]);
    for (const ExprId operand : absl::MakeSpan(expr.operands).subspan(1)) {
      operands = {operands, ", ", Value(operand)};
    }

    // The template argument is the type that the operation works in.
    const Expr& last = exprs_[expr.operands.back()];
    absl::string_view type = TypeOf(expr);
    if (expr.op == ScalarOp::kBitcast && last.range) operands = {"i64(", operands, ")"};
    if (expr.op >= ScalarOp::kEqual && expr.op <= ScalarOp::kLessEqual) {
      type = exprs_[expr.operands[0]].range ? TypeOf(last) : Name(last.type);
    }
    return {CamelCase(Name(expr.op)), "<", type, ">(", operands, ")"};
  }

  // Given the choice, ptxas puts the PDL wait first.
  absl::string_view Mutability(const Expr& load) const {
    const bool is_constant = emitter_.slot(static_cast<int>(load.number)).constant;
    return is_constant && !hook_.precedes_wait ? "kConstant" : "kVariable";
  }

  Code Guard(const Expr& load) {
    return exprs_.AsConstant(load.operands[1]) ? Code() : Code(", ", Value(load.operands[1]));
  }

  std::optional<VectorAccess> AsVectorAccess(int slot, ExprId index, bool writes,
                                             const Code& guard = {}) {
    const std::optional<std::string> shared_guard = guard.ForAllLanes();
    if (hook_.width == 1 || !shared_guard) return std::nullopt;
    const auto access = FindNeighbors(exprs_, index, hook_.width, emitter_.slot(slot));
    const std::optional<std::string> offset =
        access ? Value(access->start).ForAllLanes() : std::nullopt;
    if (!offset) return std::nullopt;
    const int count = hook_.width / access->repeats;
    const Code step =
        access->repeats == 1 ? Code::Lane() : Code(Code::Lane(), " / ", access->repeats);
    const Code element = access->backward ? Code(count - 1, " - ", step) : step;
    const std::string address = absl::StrCat(emitter_.NamePointer(slot, writes), " + ", *offset);
    return VectorAccess{*access, count, address, *shared_guard, element};
  }

  std::optional<VectorAccess> AsVectorAccess(ExprId id) {
    if (const auto found = fetched_.find(id); found != fetched_.end()) return found->second;
    const Expr load = exprs_[id];
    return AsVectorAccess(static_cast<int>(load.number), load.operands[0], false, Guard(load));
  }

  std::string LoadVector(ExprId id, const VectorAccess& access) {
    if (!access.fetched.empty()) return body_.DeclareOnce("const auto", access.fetched);
    const Expr& load = exprs_[id];
    return body_.DeclareOnce(
        "const auto", absl::StrCat("LoadVector<", Mutability(load), ", ", access.count, ", ",
                                   access.access_bytes, ">(", access.address, access.guard, ")"));
  }

  // The formula for all lanes of `value`, if they are whole words of packed weights.
  std::optional<std::string> Dequantized(ExprId value) {
    const std::optional<Dequantizing> parts = AsDequantizing(exprs_, value);
    if (!parts || !inputs_.empty() || hook_.width * parts->bits % 32 != 0) return std::nullopt;
    const std::optional<VectorAccess> access = AsVectorAccess(parts->load);
    if (!access || access->backward || 8 * access->count != hook_.width * parts->bits)
      return std::nullopt;

    const std::string bytes = LoadVector(parts->load, *access);
    const Code mapping = {Value(parts->zero_point), ", ", Value(parts->scale)};
    const Code values = {"Dequantize<", parts->bits, ">(", bytes, ", ", mapping, ")"};
    const DType type = exprs_[value].type;
    const bool rounds = type != exprs_[parts->scale].type;
    return (rounds ? Code("Narrow<", Name(type), ">(", values, ")") : values).ForAllLanes();
  }

  // Gathers each lane's value into a vector, and returns its formula for use after the loop.
  std::string Collect(ExprId value, const Code& element) {
    // Halves are rounded two at a time.
    const Expr expr = exprs_[value];
    const bool rounds = IsHalf(expr.type) && expr.Is(ScalarOp::kCast) &&
                        exprs_[expr.operands[0]].type == DType::kF32;
    const Code each = Value(rounds ? expr.operands[0] : value);
    const std::string name =
        body_.DeclareOnce(VectorType(rounds ? "f32" : Name(expr.type), hook_.width), "{}");
    body_.InLoop({name, "[", element, "] = ", each});
    return rounds ? absl::StrCat("Narrow<", Name(expr.type), ">(", name, ")") : name;
  }

  void WriteOutput(const Code& place, ExprId value) {
    if (place.ForAllLanes()) value = exprs_.Substitute(value, {{Variable::kLane, exprs_.Index(0)}});
    body_.InLoop({place, " = ", Value(value)});
  }

  // Returns the parameter that it fills.
  std::string WriteLoaded(ExprId value) {
    constexpr absl::string_view kName = "values";
    std::optional<std::string> whole = Dequantized(value);
    if (!whole && hook_.width > 1 && IsHalf(exprs_[value].type) &&
        exprs_[value].Is(ScalarOp::kCast)) {
      whole = Collect(value, Code::Lane());
    }
    if (whole) {
      body_.AfterLoop(absl::StrCat(kName, " = ", *whole));
    } else {
      WriteOutput({kName, "[", Code::Lane(), "]"}, value);
    }
    return absl::StrCat(VectorType(Name(exprs_[value].type), hook_.width), "& ", kName);
  }

  void WriteStore(const Store& store) {
    if (const std::optional<VectorAccess> access = AsVectorAccess(store.slot, store.index, true)) {
      const std::string values = Collect(store.value, access->element);
      return body_.AfterLoop(absl::StrCat("StoreVector<", access->access_bytes, ">(",
                                          access->address, ", ", values, ")"));
    }
    const Code value = Value(store.value);
    const Code index = Value(store.index);
    body_.InLoop({emitter_.NamePointer(store.slot, true), "[", index, "] = ", value});
  }

  Emitter& emitter_;
  ExprPool& exprs_;
  const Hook& hook_;
  absl::flat_hash_map<Variable, Code> inputs_;
  absl::flat_hash_map<ExprId, Code> written_;
  absl::flat_hash_map<ExprId, VectorAccess> fetched_;
  HookBody body_;
};

}  // namespace

absl::string_view TypeOf(const Expr& expr) { return expr.range ? "Index" : Name(expr.type); }

std::optional<Neighbors> FindNeighbors(ExprPool& exprs, ExprId index, int width, const Slot& slot) {
  if (width == 1) return Neighbors{index, false, 1, SizeOf(slot.type)};
  LinearForm form = exprs.Linear(index);
  const auto* term = std::ranges::find_if(form.terms, [&](const LinearForm::Term& each) {
    return exprs[each.atom].Uses(Variable::kLane);
  });
  if (term == form.terms.end() || !Same(Magnitude(term->factor), 1)) return std::nullopt;
  const Expr& atom = exprs[term->atom];
  const int repeats =
      atom.kind == Kind::kQuotient && DividesLane(exprs, atom) ? static_cast<int>(atom.number) : 1;
  if ((repeats == 1 && !IsLane(atom)) || width % repeats != 0) return std::nullopt;
  const int count = width / repeats;
  const bool backward = term->factor < 0;
  form.terms.erase(term);
  if (backward) form.offset -= count - 1;

  int64_t elements = Gcd(count, form.offset);
  for (const LinearForm::Term& each : form.terms) elements = Gcd(elements, each.factor);
  const ExprId start = exprs.Sum(std::move(form));
  if (exprs[start].Uses(Variable::kLane)) return std::nullopt;
  return Neighbors{start, backward, repeats,
                   std::min(static_cast<int>(elements) * SizeOf(slot.type), slot.alignment)};
}

std::string WriteHook(Emitter& emitter, const Hook& hook) {
  return HookWriter(emitter, hook).Write();
}

std::string WriteFetchAndLoad(Emitter& emitter, const Hook& hook) {
  Hook fetch{"Fetch", hook.coordinates, hook.parameters, hook.along, hook.width};
  fetch.precedes_wait = true;
  fetch.parameters.push_back({"Fetched&", "fetched"});
  Hook load = hook;
  load.parameters.push_back({"const Fetched&", "fetched"});

  HookWriter first(emitter, fetch);
  HookWriter second(emitter, load);
  Traits fields;
  first.FetchFor(second, hook.loaded.value(), fields);
  emitter.Struct("Fetched", fields);
  const std::string text = std::move(first).Write();
  return text + std::move(second).Write();
}

}  // namespace shapevm
