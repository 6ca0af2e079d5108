// What the verifier refuses, and where liveness drops registers.
#include <functional>
#include <random>
#include <set>

#include "tests/vm/support.h"
#include "vm/format/builder.h"

namespace shapevm::vm {
namespace {

using ::testing::HasSubstr;

TEST(Verifier, RefusesEachKindOfFaultAndSaysWhere) {
  const auto valid = Must(Assemble(R"(func main(x: f32[2] = f32 [1, 2]) -> (y) {
    top: k = 1
    y = topk(x, k, axis=0)
    y = call main(y)
    branch k, top, on
    on: jump end
    end: return y
  })"));
  Program program;
  const auto main = [&]() -> Function& { return program.functions[0]; };
  const auto at = [&](int position) -> Instruction& { return main().instructions[position]; };
  const std::pair<std::function<void()>, const char*> cases[] = {
      {[&] { at(1).operands[0] = 3; }, "function \"main\", line 3: register 3 does not exist"},
      {[&] { at(1).results[0] = -2; }, "register -2 does not exist"},
      {[&] { at(1).operands.pop_back(); }, "line 3: topk"},
      {[&] { at(1).attributes[0].name = "axes"; }, "axes"},
      {[&] { at(1).attributes[0].value = std::string("last"); }, "axis"},
      {[&] { at(1).op = nullptr; }, "the call names no op"},
      {[&] { at(0).attributes = at(1).attributes; }, "only an op takes attributes"},
      {[&] { at(0).target = 2; }, "constant 2 does not exist"},
      {[&] { at(0).results.clear(); }, "wrong number of results: expected 1, got 0"},
      {[&] { at(0).source = 9; }, "instruction 0: source 9 does not exist"},
      {[&] { at(0).opcode = static_cast<Opcode>(7); }, "unknown opcode 7"},
      {[&] { at(2).target = 1; }, "function 1 does not exist"},
      {[&] { at(2).results.clear(); }, "call of \"main\": wrong number of results"},
      {[&] { at(3).otherwise = 6; }, "branch target 6 does not exist"},
      {[&] { at(3).operands[0] = kNoRegister; }, "a branch needs a condition"},
      {[&] { at(4).target = -1; }, "jump target -1 does not exist"},
      {[&] { at(5).operands.clear(); }, "return: wrong number of operands"},
      {[&] { at(5) = at(0); }, "control can run off the end"},
      {[&] { at(0) = at(4); }, "line 7: operand 1 can be read before it is written"},
      {[&] {
         Instruction unreachable = at(5);
         unreachable.operands[0] = main().register_count++;
         main().instructions.push_back(unreachable);
       },
       "line 7: it reads a register that nothing writes"},
      {[&] { main().instructions.clear(); }, "control can run off the end"},
      {[&] { main().register_count = 0; }, "1 inputs do not fit in 0 registers"},
      {[&] { main().register_count = kMaxRegisters + 1; }, "the limit of 16777216"},
      {[&] { main().inputs.push_back({"x"}); }, "two inputs are named \"x\""},
      {[&] { main().inputs[0].dtype = DType::kI8; }, "its default: expected int8, got float32"},
      {[&] { main().inputs[0].shape->resize(33); }, "33 axes are more than the limit of 32"},
      {[&] { main().inputs[0].default_constant = 5; }, "constant 5 does not exist"},
      {[&] { program.functions.push_back(Function(main())); }, "two functions are named"},
      {[&] { program.functions.clear(); }, "the module has no functions"},
      {[&] { program.constants[0].view.offset = 1; }, "outside its buffer of 8 bytes"},
      {[&] { program.constants[0].view.strides[0] = 0; }, "constant 0: expected a contiguous"},
  };
  for (const auto& [damage, message] : cases) {
    program = valid->program();
    damage();
    EXPECT_THAT(ErrorOf(Module::Create(program)), HasSubstr(message));
  }
}

TEST(Builder, NamesTheSourceOfAnUnknownOpOrAnUnboundLabel) {
  for (const bool unknown_op : {true, false}) {
    ModuleBuilder module;
    FunctionBuilder function(module, module.AddFunction("f", {}, {}));
    function.SetSource("node \"n1\"");
    if (unknown_op) function.CallOp("zip", {});
    function.Jump(function.NewLabel());
    EXPECT_THAT(ErrorOf(std::move(module).Build()),
                HasSubstr(unknown_op ? R"(function "f", node "n1": unknown op "zip")"
                                     : R"(function "f", node "n1": jump target -1)"));
  }
}

std::vector<int> Successors(const Function& function, int at) {
  const Instruction& instruction = function.instructions[at];
  if (instruction.opcode == Opcode::kBranch) return {instruction.target, instruction.otherwise};
  if (instruction.opcode == Opcode::kJump) return {instruction.target};
  return instruction.opcode == Opcode::kReturn ? std::vector<int>{} : std::vector{at + 1};
}

// The textbook fixed point.
std::vector<std::set<Register>> LiveBefore(const Function& function) {
  std::vector<std::set<Register>> live(function.instructions.size());
  for (auto before = decltype(live)(); before != live;) {
    before = live;
    for (int at = static_cast<int>(live.size()); at-- > 0;) {
      std::set<Register> needed;
      for (const int next : Successors(function, at)) {
        needed.insert(live[next].begin(), live[next].end());
      }
      const Instruction& instruction = function.instructions[at];
      for (const Register number : instruction.results) needed.erase(number);
      needed.insert(instruction.operands.begin(), instruction.operands.end());
      live[at] = needed;
    }
  }
  return live;
}

TEST(Liveness, RandomControlFlowHoldsExactlyTheLiveRegisters) {
  std::mt19937 random(2);
  for (int trial = 0; trial < 60; ++trial) {
    const int registers = trial % 6 == 0 ? 150 : 5;
    const int length = 2 * registers + 5;
    const auto pick = [&](int count) { return static_cast<int>(random() % count); };
    Function function{.inputs = std::vector<Parameter>(registers), .register_count = registers};
    for (int at = 0; at < length; ++at) {
      const Instruction choices[] = {
          {.opcode = Opcode::kJump, .target = pick(length)},
          {Opcode::kBranch, pick(length), at + 1, -1, nullptr, {pick(registers)}},
          {.opcode = Opcode::kMove,
           .operands = {pick(registers), pick(registers)},
           .results = {pick(registers), pick(registers)}}};
      function.instructions.push_back(choices[pick(30) == 0 ? 0 : pick(4) == 0 ? 1 : 2]);
    }
    function.instructions.push_back({.opcode = Opcode::kReturn, .operands = {0}});
    const Liveness liveness = Must(Liveness::Analyze(function, [](int) { return std::string(); }));
    const std::vector<std::set<Register>> live = LiveBefore(function);

    std::set<Register> inputs;
    for (Register number = 0; number < registers; ++number) inputs.insert(number);
    for (const Register number : liveness.DeadOnArrival(0)) inputs.erase(number);
    EXPECT_EQ(inputs, live[0]);
    for (int at = 0; at < length; ++at) {
      const Instruction& instruction = function.instructions[at];
      for (const int next : Successors(function, at)) {
        std::set<Register> held = live[at];
        held.insert(instruction.results.begin(), instruction.results.end());
        for (const Register number : liveness.DeadAfter(at)) held.erase(number);
        if (instruction.opcode != Opcode::kMove) {
          for (const Register number : liveness.DeadOnArrival(next)) held.erase(number);
        }
        ASSERT_EQ(held, live[next]) << "trial " << trial << ", instruction " << at;
      }
    }
  }
}

TEST(Liveness, TakesAHundredThousandInstructionsWithManyRegistersAcrossManyBranches) {
  ModuleBuilder module;
  FunctionBuilder function(module, module.AddFunction("f", {{"x"}}, {{"y"}}));
  Registers parts;
  for (int step = 0; step < 33333; ++step) {
    const auto taken = function.NewLabel();
    const auto skipped = function.NewLabel();
    parts.push_back(function.CallOp("neg", {0}));
    function.Branch(0, taken, skipped);
    function.Bind(taken);
    function.CallOp("abs", {0});
    function.Bind(skipped);
  }
  function.Return({function.CallOp("concat", parts)});
  const auto built = Must(std::move(module).Build());
  EXPECT_EQ(built->liveness(0).DeadAfter(99999).size(), parts.size());
}

}  // namespace
}  // namespace shapevm::vm
