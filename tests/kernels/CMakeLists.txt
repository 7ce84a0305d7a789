add_executable(kernel_tests kernel_tests.cc)
target_link_libraries(kernel_tests PRIVATE ms_ops_kernels)

if(CMAKE_CXX_FLAGS MATCHES "fuzzer-no-link")
  add_executable(kernel_fuzzer kernel_fuzzer.cc)
  target_link_libraries(kernel_fuzzer PRIVATE ms_ops_kernels -fsanitize=fuzzer)
endif()
