# The stand-ins for the driver and NVRTC. The target `emulator` builds all that `emulate` needs.

find_package(boost_context REQUIRED CONFIG)

# Sets `variable` to initializers of pairs: each file's path in the project, and its text.
function(quote_files variable)
  set(pairs "")
  foreach(file ${ARGN})
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/${file})
    file(READ ${PROJECT_SOURCE_DIR}/${file} text)
    string(APPEND pairs "{\"${file}\", R\"file(${text})file\"},\n")
  endforeach()
  set(${variable} "${pairs}" PARENT_SCOPE)
endfunction()

set(device tests/emulator/device)
quote_files(device_headers ${device}/abi.h ${device}/builtins.cuh ${device}/cuda.cuh
            ${device}/half.h ${device}/hardware.cuh ${device}/intrinsics.cuh)
configure_file(toolchain.h.in ${PROJECT_BINARY_DIR}/emulator/tests/emulator/toolchain.h @ONLY)

shapevm_library(emulator_common SOURCES calls.cc scratch.cc settings.cc
                DEPENDS absl::strings cuda_headers Threads::Threads ${CMAKE_DL_LIBS})

add_library(emulated_cuda MODULE api_capture.cc api_device.cc api_launch.cc api_library.cc api_memory.cc
            api_stream.cc block.cc collectives.cc context.cc driver.cc launch.cc memory.cc module.cc)
target_link_libraries(emulated_cuda PRIVATE Boost::context)

add_library(emulated_nvrtc MODULE compiler.cc foreign.cc nvrtc.cc)
target_link_libraries(emulated_nvrtc PRIVATE shapevm_jit)
target_include_directories(emulated_nvrtc PRIVATE ${PROJECT_BINARY_DIR}/emulator)

foreach(library emulated_cuda emulated_nvrtc)
  target_link_libraries(${library} PRIVATE emulator_common)
  target_link_options(${library} PRIVATE -Wl,--build-id -Wl,--no-undefined)
  set_target_properties(${library} PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/emulator)
endforeach()

# The stand-in NVRTC looks for the real one as any binary does.
if(EXISTS ${PROJECT_BINARY_DIR}/nvrtc)
  file(CREATE_LINK ../nvrtc ${PROJECT_BINARY_DIR}/emulator/nvrtc SYMBOLIC)
endif()

configure_file(emulate ${PROJECT_BINARY_DIR}/emulate COPYONLY)
add_custom_target(emulator DEPENDS emulated_cuda emulated_nvrtc)

if(SHAPEVM_BUILD_TESTS)
  quote_files(kernel_headers ops/kernels/intrinsics.cuh ops/kernels/types.cuh)
  configure_file(tests/kernel_headers.h.in
                 ${PROJECT_BINARY_DIR}/emulator/tests/emulator/tests/kernel_headers.h @ONLY)
  shapevm_test(emulator_test EMULATED
               SOURCES tests/driver_test.cc tests/fixture.cc tests/intrinsics_test.cc
               DEPENDS shapevm_jit cuda_headers Eigen3::Eigen)
  target_include_directories(emulator_test PRIVATE ${PROJECT_BINARY_DIR}/emulator)
endif()
