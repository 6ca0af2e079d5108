shapevm_library(shapevm_fuse
  SOURCES chain.cc concats.cc constants.cc coordinates.cc extract.cc fuse.cc group.cc layout.cc
          lowering.cc merges.cc placement.cc rewrite/attention.cc rewrite/biases.cc
          rewrite/column_path.cc rewrite/composites.cc rewrite/editor.cc rewrite/experts.cc
          rewrite/gated.cc rewrite/gates.cc rewrite/precision.cc rewrite/rewrite.cc
          rewrite/scatters.cc rewrite/siblings.cc rewrite/staging.cc rewrite/thin.cc signature.cc
          storage.cc ties.cc unpacking.cc
  DEPENDS shapevm_cpu shapevm_expr)

# GCC 12 folds the accessors of differently sized InlinedVectors, and then warns of their bounds.
target_compile_options(shapevm_fuse PRIVATE $<$<CXX_COMPILER_ID:GNU>:-Wno-array-bounds>)
