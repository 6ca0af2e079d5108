shapevm_library(shapevm_fuse
  SOURCES algebra.cc constants.cc coordinates.cc expr.cc extract.cc fuse.cc group.cc layout.cc lowering.cc placement.cc
          storage.cc ties.cc
  DEPENDS shapevm_ir)
