file(GLOB_RECURSE skeletons CONFIGURE_DEPENDS *.cuh)
add_custom_command(
  OUTPUT headers.cc
  COMMAND ${CMAKE_COMMAND} -DOUTPUT=headers.cc -DROOT=${PROJECT_SOURCE_DIR} "-DFILES=${skeletons}"
          -P ${CMAKE_CURRENT_SOURCE_DIR}/embed.cmake
  DEPENDS ${skeletons} embed.cmake
  VERBATIM)

shapevm_library(shapevm_kernels
  SOURCES ${CMAKE_CURRENT_BINARY_DIR}/headers.cc
          access.cc dequantize.cc emitter.cc generate.cc hook_writer.cc kernel.cc parts.cc peaks.cc
          work.cc
          map/emit.cc map/tiling.cc
          matmul/emit.cc matmul/hopper_tiling.cc matmul/operand.cc matmul/transform.cc
          matmul/gemv.cc matmul/packed.cc matmul/tf32x3.cc matmul/tiling.cc matmul/weights.cc
          matmul/wgmma_instruction.cc
          attention/emit.cc attention/tiling.cc attention/transform.cc
          reduce/emit.cc reduce/tiling.cc
          scan/emit.cc scan/tiling.cc
          scatter/emit.cc
          sort/emit.cc sort/tiling.cc
          stencil/emit.cc stencil/tiling.cc
  DEPENDS shapevm_fuse shapevm_jit)
