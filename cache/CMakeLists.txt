shapevm_library(shapevm_cache
  SOURCES cache.cc digest.cc entry.cc folder.cc ledger.cc
  DEPENDS shapevm_base)
