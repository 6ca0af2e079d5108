shapevm_library(shapevm_jit
  SOURCES bundle.cc bundle_writer.cc compiler.cc context.cc cubin_store.cc driver.cc elf.cc gate.cc
          graph.cc kernel.cc kernel_table.cc memory.cc nvrtc.cc parallel.cc precompiler.cc source.cc
          stream.cc target.cc tensor_map.cc
  DEPENDS shapevm_cache cuda_headers ${CMAKE_DL_LIBS})
