shapevm_test(cache_test SOURCES cache_test.cc vmcache_test.cc DEPENDS shapevm_cache)
target_compile_definitions(cache_test PRIVATE SHAPEVM_VMCACHE="$<TARGET_FILE:vmcache>")
add_dependencies(cache_test vmcache)
