# The package, which is importable from python/ in the build folder.

if(NOT SKBUILD AND NOT Python_EXECUTABLE AND EXISTS ${PROJECT_SOURCE_DIR}/.deps/venv/bin/python)
  set(Python_EXECUTABLE ${PROJECT_SOURCE_DIR}/.deps/venv/bin/python)
endif()
find_package(Python 3.10 COMPONENTS Interpreter Development.Module ${SKBUILD_SABI_COMPONENT})
if(NOT Python_FOUND)
  message(FATAL_ERROR "The package needs Python 3.10 or newer with its headers (python3-dev)")
endif()
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
                OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
find_package(nanobind CONFIG QUIET)
if(NOT nanobind_FOUND)
  message(FATAL_ERROR "${Python_EXECUTABLE} lacks nanobind: run tools/setup --test")
endif()

nanobind_add_module(shapevm_python NB_DOMAIN shapevm NB_SUPPRESS_WARNINGS NOMINSIZE STABLE_ABI
  core/api.cc core/call.cc core/dlpack.cc core/executor.cc core/generator.cc core/gil.cc
  core/interrupt.cc core/library.cc core/module.cc core/tensor.cc)
target_include_directories(shapevm_python PRIVATE ${PROJECT_SOURCE_DIR})
get_target_property(nanobind shapevm_python LINK_LIBRARIES)
list(FILTER nanobind INCLUDE REGEX ^nanobind)
set_target_properties(${nanobind} PROPERTIES
  UNITY_BUILD ${SHAPEVM_BATCH_BUILD} UNITY_BUILD_BATCH_SIZE 0)
target_link_libraries(shapevm_python PRIVATE shapevm)

set(package ${PROJECT_BINARY_DIR}/python/shapevm)
set_target_properties(shapevm_python PROPERTIES
  OUTPUT_NAME _core LIBRARY_OUTPUT_DIRECTORY ${package})

# These lie in the package's own folder.
set(binaries shapevm vmrun vmc vmcache)
if(TARGET shapevm_onnxruntime)
  list(APPEND binaries shapevm_onnxruntime)
endif()

if(SKBUILD)
  # A wheel cannot hold the links that a versioned library has.
  foreach(property VERSION SOVERSION)
    set_property(TARGET ${binaries} PROPERTY ${property})
  endforeach()
  set_target_properties(shapevm_python ${binaries} PROPERTIES INSTALL_RPATH $ORIGIN)
  install(TARGETS shapevm_python ${binaries} DESTINATION shapevm COMPONENT python)
  return()
endif()

# Links, so that an edit to the Python needs no build.
file(GLOB linked CONFIGURE_DEPENDS shapevm/*)
list(FILTER linked EXCLUDE REGEX __pycache__)
foreach(binary ${binaries})
  get_target_property(type ${binary} TYPE)
  if(NOT type STREQUAL EXECUTABLE)
    set(binary lib${binary}.so)
  endif()
  list(APPEND linked ${PROJECT_BINARY_DIR}/${binary})
endforeach()
file(MAKE_DIRECTORY ${package})
foreach(target ${linked})
  get_filename_component(name ${target} NAME)
  file(RELATIVE_PATH relative ${package} ${target})
  file(CREATE_LINK ${relative} ${package}/${name} SYMBOLIC)
endforeach()
