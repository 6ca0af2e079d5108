# The provider needs only ONNX Runtime's headers: the host hands it a table of functions.
find_path(SHAPEVM_ONNXRUNTIME_INCLUDE_DIR onnxruntime_ep_c_api.h
          HINTS ${PROJECT_SOURCE_DIR}/.deps/onnxruntime $ENV{CONDA_PREFIX}
          PATH_SUFFIXES include include/onnxruntime include/onnxruntime/core/session)
set(api_version 0)
if(SHAPEVM_ONNXRUNTIME_INCLUDE_DIR)
  file(STRINGS ${SHAPEVM_ONNXRUNTIME_INCLUDE_DIR}/onnxruntime_c_api.h definition
       REGEX "^#define ORT_API_VERSION ")
  string(REGEX MATCH "[0-9]+" api_version "${definition}")
endif()
if(api_version LESS 23)
  message(NOTICE "Skipping the ONNX Runtime provider, which needs the headers of 1.23 or newer: "
                 "see docs/onnxruntime.md")
  return()
endif()

add_library(shapevm_onnxruntime MODULE
  api.cc caller.cc factory.cc fused_node.cc gpu_memory.cc model_writer.cc partition.cc provider.cc)
target_include_directories(shapevm_onnxruntime PRIVATE ${PROJECT_SOURCE_DIR})
target_include_directories(shapevm_onnxruntime SYSTEM PRIVATE ${SHAPEVM_ONNXRUNTIME_INCLUDE_DIR})
target_link_libraries(shapevm_onnxruntime PRIVATE shapevm::shapevm)

set(exports ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
target_link_options(shapevm_onnxruntime
                    PRIVATE LINKER:--version-script=${exports} LINKER:--no-undefined)
set_target_properties(shapevm_onnxruntime PROPERTIES LINK_DEPENDS ${exports})
