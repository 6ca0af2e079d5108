// The host's side of team.cuh.
#pragma once

#include "ops/kernels/emitter.h"

namespace shapevm {

struct Team {
  int threads;  // Of a block.
  bool across;
  int vector;
  int row_threads = 1;
  int column_threads = 1;

  Variable along() const { return across ? Variable::kRow : Variable::kColumn; }
  int vector_rows() const { return across ? vector : 1; }
  int vector_columns() const { return across ? 1 : vector; }
  int size() const { return row_threads * column_threads; }
  int rows_per_block() const { return threads / column_threads * vector_rows(); }

  void Declare(Emitter& emitter) const {
    emitter.Flag("kAcross", across);
    emitter.Constant("kVector", vector);
    emitter.Constant("kRowThreads", row_threads);
    emitter.Constant("kColumnThreads", column_threads);
  }
};

}  // namespace shapevm
