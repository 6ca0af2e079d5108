foreach(name hardware retile)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS foreign/${name}.cuh)
  file(READ foreign/${name}.cuh ${name})
endforeach()
configure_file(foreign/retile_headers.h.in generated/jit/foreign/retile_headers.h @ONLY)

shapevm_library(shapevm_jit
  SOURCES bundle.cc bundle_writer.cc compiler.cc context.cc cubin_store.cc driver.cc elf.cc gate.cc
          graph.cc kernel.cc kernel_table.cc memory.cc nvrtc.cc precompiler.cc source.cc
          stream.cc target.cc tensor_map.cc
          foreign/binaries.cc foreign/function.cc foreign/includes.cc foreign/kernels.cc
          foreign/macros.cc foreign/ptx.cc foreign/retile.cc foreign/stored_unit.cc
  DEPENDS shapevm_cache cuda_headers ${CMAKE_DL_LIBS})
target_include_directories(shapevm_jit PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/generated)
