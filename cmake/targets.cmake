# The two kinds of target that folders declare.

# shapevm_library(NAME SOURCES file... [DEPENDS target...]): one folder's static library.
function(shapevm_library name)
  cmake_parse_arguments(ARG "" "" "SOURCES;DEPENDS" ${ARGN})
  add_library(${name} STATIC ${ARG_SOURCES})
  target_include_directories(${name} PUBLIC ${PROJECT_SOURCE_DIR})
  target_link_libraries(${name} PUBLIC ${ARG_DEPENDS})
endfunction()

# shapevm_test(NAME SOURCES file... [DEPENDS target...] [EMULATED]): a GoogleTest binary. An
# EMULATED one runs a second time against the emulated driver.
function(shapevm_test name)
  cmake_parse_arguments(ARG "EMULATED" "" "SOURCES;DEPENDS" ${ARGN})
  add_executable(${name} ${ARG_SOURCES})
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
  target_compile_options(${name} PRIVATE -O0)  # Tests take longer to optimize than to run.
  target_link_libraries(${name} PRIVATE ${ARG_DEPENDS} GTest::gmock GTest::gtest_main)
  add_test(NAME ${name} COMMAND ${name})
  if(ARG_EMULATED)
    add_dependencies(${name} emulator)
    add_test(NAME ${name}_emulated COMMAND ${PROJECT_BINARY_DIR}/emulate $<TARGET_FILE:${name}>)
  endif()
endfunction()
