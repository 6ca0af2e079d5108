file(GLOB_RECURSE sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *.cc)
shapevm_library(shapevm_frontend SOURCES ${sources} DEPENDS shapevm_vm)
