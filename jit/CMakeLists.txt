shapevm_library(shapevm_jit
  SOURCES bundle.cc compiler.cc context.cc cubin_store.cc driver.cc elf.cc gate.cc graph.cc
          kernel.cc kernel_table.cc memory.cc nvrtc.cc parallel.cc source.cc stream.cc target.cc
          tensor_map.cc
  DEPENDS shapevm_cache cuda_headers ${CMAKE_DL_LIBS})
