#include "tests/ops/property/liberal.h"

#include <utility>

#include "ops/cpu/evaluate.h"
#include "ops/cpu/expand.h"
#include "ops/cpu/host_tensor.h"
#include "tests/ops/support/bounds.h"
#include "tests/ops/support/tensors.h"

namespace shapevm::test {
namespace {

Tensor Converted(const Tensor& tensor, DType dtype) {
  Tensor result = cpu::Allocate(dtype, tensor.shape()).value();
  cpu::Copy(tensor, result);
  return result;
}

Tensor Part(Tensor tensor, int axis, int64_t start, int64_t size) {
  tensor.view.shape[axis] = size;
  tensor.view.offset += start * tensor.view.strides[axis];
  return tensor;
}

// Joins each pair of elements that lie `distance` apart into the first of them, or the second.
void JoinShifted(Combiner combiner, const Tensor& x, int axis, int64_t distance,
                 bool toward_start) {
  const int64_t size = x.shape()[axis] - distance;
  const Tensor near = Part(x, axis, 0, size);
  const Tensor far = Part(x, axis, distance, size);
  const primitive::Elementwise join{combiner == Combiner::kSum ? ScalarOp::kAdd : ScalarOp::kMul};
  cpu::Copy(cpu::Evaluate({join, x.dtype, near.shape()}, {near, far}).value(),
            toward_start ? near : far);
}

Tensor ReduceAsTree(const primitive::Reduce& reduce, const Tensor& operand) {
  Tensor x = Converted(operand, operand.dtype);
  for (const int64_t axis : reduce.axes) {
    while (x.shape()[axis] > 1) {
      const int64_t kept = (x.shape()[axis] + 1) / 2;
      JoinShifted(reduce.combiner, x, static_cast<int>(axis), kept, /*toward_start=*/true);
      x.view.shape[axis] = kept;
    }
  }
  return x;
}

Tensor ScanAsTree(const primitive::Scan& scan, const Tensor& operand) {
  Tensor x = Converted(operand, operand.dtype);
  for (int64_t distance = 1; distance < x.shape()[scan.axis]; distance *= 2) {
    JoinShifted(scan.combiner, x, scan.axis, distance, scan.reverse);
  }
  return x;
}

Tensor Perturbed(const Tensor& tensor) {
  std::vector<double> values = ToDoubles(tensor);
  const double epsilon = tensor.dtype == DType::kF64 ? 0x1p-52 : 0x1p-23;
  Random random(values.size());
  for (double& value : values) value *= 1 + epsilon * random.Int(-4, 4);
  return TensorOf(tensor.dtype, tensor.shape(), std::move(values));
}

Tensor RunNode(const Region& region, Node node, std::vector<Tensor> operands) {
  const auto* elementwise = node.As<primitive::Elementwise>();
  const ScalarOp op = elementwise != nullptr ? elementwise->op : ScalarOp::kSelect;
  if (op == ScalarOp::kBitcast) {
    operands[0] = Converted(operands[0], region.node(node.operands[0]).dtype);
  }
  if (op == ScalarOp::kBitcast || op == ScalarOp::kCast || operands.empty()) {
    return Converted(cpu::Evaluate(node, operands).value(), ComputeType(node.dtype));
  }

  node.dtype = ComputeType(node.dtype);
  const auto* reduce = node.As<primitive::Reduce>();
  const auto* scan = node.As<primitive::Scan>();
  if (reduce != nullptr && reduce->combiner <= Combiner::kProduct) {
    return ReduceAsTree(*reduce, operands[0]);
  }
  if (scan != nullptr && !scan->exclusive) return ScanAsTree(*scan, operands[0]);
  const Tensor result = cpu::Evaluate(node, operands).value();
  return IsFloat(node.dtype) && UsesLibm(op) ? Perturbed(result) : result;
}

}  // namespace

std::vector<Tensor> RunLiberally(const Case& test_case) {
  const auto expanded = cpu::ExpandComposites(*test_case.region).value();
  const Region& region = expanded ? *expanded : *test_case.region;
  std::vector<Tensor> values;
  for (const Node& node : region.nodes()) {
    std::vector<Tensor> operands;
    for (const NodeId operand : node.operands) operands.push_back(values[operand]);
    const auto* input = node.As<primitive::Input>();
    values.push_back(input != nullptr
                         ? Converted(test_case.inputs[input->index], ComputeType(node.dtype))
                         : RunNode(region, node, std::move(operands)));
  }
  std::vector<Tensor> outputs;
  for (const NodeId id : region.outputs()) {
    outputs.push_back(Converted(values[id], region.node(id).dtype));
  }
  return outputs;
}

}  // namespace shapevm::test
