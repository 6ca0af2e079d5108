# Parses the headers that most files share only once, which takes about half off a cold build.

function(add_header_set name)
  file(CONFIGURE OUTPUT ${name}.cc CONTENT "")
  add_library(${name} OBJECT ${PROJECT_BINARY_DIR}/${name}.cc)
  target_link_libraries(${name} PRIVATE absl::base)
  target_precompile_headers(${name} PRIVATE <algorithm> <array> <cmath> <cstring> <functional> <map>
    <memory> <mutex> <numeric> <optional> <string> <variant> <vector>
    <absl/container/flat_hash_map.h> <absl/container/inlined_vector.h> <absl/status/statusor.h>
    <absl/strings/str_cat.h> <absl/strings/str_join.h> <absl/types/span.h> ${ARGN})
endfunction()

# Gives a set to each C++ target in a folder and below it. Where a target's flags do not suit the
# set, the compiler reads the headers as usual.
function(use_header_sets folder)
  get_directory_property(targets DIRECTORY ${folder} BUILDSYSTEM_TARGETS)
  foreach(target ${targets})
    get_target_property(sources ${target} SOURCES)
    get_target_property(libraries ${target} LINK_LIBRARIES)
    if(sources MATCHES "\\.cc(;|$)" AND NOT sources MATCHES "\\.c(;|$)")
      set(headers product_headers)
      if(GTest::gtest_main IN_LIST libraries)
        set(headers test_headers)
      endif()
      target_precompile_headers(${target} REUSE_FROM ${headers})
      target_compile_options(${target} PRIVATE -fPIC)  # As the sets have it, in programs too.
      set_target_properties(${target} PROPERTIES PCH_WARN_INVALID OFF)
    endif()
  endforeach()
  get_directory_property(children DIRECTORY ${folder} SUBDIRECTORIES)
  foreach(child ${children})
    use_header_sets(${child})
  endforeach()
endfunction()

add_header_set(product_headers)
if(SHAPEVM_BUILD_TESTS)
  add_header_set(test_headers <gmock/gmock.h> <gtest/gtest.h>)
  target_link_libraries(test_headers PRIVATE GTest::gmock)
  target_compile_options(test_headers PRIVATE -O0)
endif()

get_directory_property(folders SUBDIRECTORIES)
foreach(folder ${folders})
  use_header_sets(${folder})
endforeach()
