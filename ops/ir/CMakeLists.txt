shapevm_library(shapevm_ir
  SOURCES dtype.cc view.cc
  DEPENDS shapevm_base)
