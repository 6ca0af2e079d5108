shapevm_library(shapevm_ir
  SOURCES builder.cc device.cc dtype.cc graph.cc host_tensor.cc op_call.cc op_table.cc recorder.cc
          region.cc scalar_op.cc view.cc
          rules/activation.cc rules/arithmetic.cc rules/attention.cc rules/convolution.cc
          rules/creation.cc rules/elementwise.cc rules/indexing.cc rules/layout.cc rules/list.cc
          rules/movement.cc rules/normalization.cc rules/pooling.cc rules/product.cc
          rules/reduction.cc rules/resize.cc rules/topics.cc rules/window.cc
  DEPENDS shapevm_base)

# Rules are long chains of calls. Inlining into them triples their size, and gains nothing.
get_target_property(rules shapevm_ir SOURCES)
list(FILTER rules INCLUDE REGEX "^rules/")
set_source_files_properties(${rules} PROPERTIES COMPILE_OPTIONS $<$<CONFIG:Release>:-Os>)
