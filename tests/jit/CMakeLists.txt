add_library(small_library MODULE small_library.cc)
target_link_options(small_library PRIVATE -Wl,--build-id=0x0123456789abcdef)
set_target_properties(small_library PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)

shapevm_test(jit_test
  SOURCES bundle_test.cc compiler_test.cc foreign/includes_test.cc foreign/retile_test.cc
          foreign/stored_unit_test.cc gate_test.cc
  DEPENDS shapevm_jit)
shapevm_test(jit_device_test EMULATED
  SOURCES fault_test.cc kernel_table_test.cc launch_test.cc memory_test.cc
  DEPENDS shapevm_jit)

shapevm_test(foreign_test EMULATED
  SOURCES ../bindings/fixture.cc foreign/host.cc foreign/launch_test.cc foreign/op_test.cc
          foreign/source_test.cc
  DEPENDS shapevm shapevm_jit)

foreach(test jit_test jit_device_test)
  target_compile_definitions(${test} PRIVATE SHAPEVM_SMALL_LIBRARY="$<TARGET_FILE:small_library>")
  add_dependencies(${test} small_library)
endforeach()
