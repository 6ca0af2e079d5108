shapevm_library(shapevm_expr
  SOURCES algebra.cc expr.cc
  DEPENDS shapevm_ir)
