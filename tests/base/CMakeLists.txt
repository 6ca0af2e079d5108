shapevm_test(base_test SOURCES base_test.cc lru_test.cc parallel_test.cc DEPENDS shapevm_base)
