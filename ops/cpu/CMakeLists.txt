shapevm_library(shapevm_cpu
  SOURCES device.cc elements.cc elementwise.cc evaluate.cc expand.cc heap.cc host_tensor.cc
          indexing.cc matmul.cc reduce.cc top_k.cc walk.cc
  DEPENDS shapevm_ir)
target_link_libraries(shapevm_cpu PRIVATE Eigen3::Eigen)

# Copies and bitcasts read a buffer as a type other than the one that wrote it.
target_compile_options(shapevm_cpu PRIVATE -fno-strict-aliasing)

# GCC vectorizes loops of unknown length only from -O3.
set_source_files_properties(elementwise.cc PROPERTIES COMPILE_OPTIONS $<$<CONFIG:Release>:-O3>)
