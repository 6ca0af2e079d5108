add_executable(example_topk topk.c)
target_link_libraries(example_topk PRIVATE shapevm::shapevm)
target_compile_options(example_topk PRIVATE -pedantic)  # Holds the public header to C99.
set_target_properties(example_topk PROPERTIES C_EXTENSIONS OFF)
