cmake_minimum_required(VERSION 3.18)
project(ms_ops LANGUAGES NONE)

option(MS_OPS_KERNEL_TESTS "Build the program that drives the kernels' C entry points" OFF)

# MindSpore runs ops.Custom kernels on Linux only.
if(NOT CMAKE_SYSTEM_NAME STREQUAL "Linux")
  return()
endif()

# After a failed build, pyproject.toml comes here again for a wheel without the library.
if(MS_OPS_AFTER_FAILURE)
  include(CheckLanguage)
  check_language(CXX)
  if(CMAKE_CXX_COMPILER)
    file(WRITE ${CMAKE_BINARY_DIR}/native_build_failed.txt
         "${CMAKE_CXX_COMPILER} could not build the library. For its errors, install again with "
         "pip install -v --force-reinstall --no-deps --no-cache-dir.\n")
    install(FILES ${CMAKE_BINARY_DIR}/native_build_failed.txt DESTINATION ms_ops)
  endif()
  return()
endif()
enable_language(CXX)

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
find_package(Threads REQUIRED)

# A fused multiply-add rounds differently, and every instruction set must give the same bits.
add_compile_options(-ffp-contract=off -fno-math-errno -fno-strict-aliasing -Wall -Wextra -Wno-psabi
                    $<$<CXX_COMPILER_ID:Clang>:-Wno-return-type-c-linkage>)

set(csrc ${CMAKE_CURRENT_SOURCE_DIR}/ms_ops/csrc)
set(sources runtime/abi.cc runtime/launches.cc runtime/machine.cc runtime/threads.cc
    gathers/gathers.cc relu/relu.cc searches/distances.cc searches/searches.cc spectra/pairs.cc
    spectra/stft.cc windows/patches.cc windows/windows.cc)
include_directories(${csrc})
list(TRANSFORM sources PREPEND ${csrc}/)
add_library(ms_ops_kernels SHARED ${sources})
target_link_libraries(ms_ops_kernels PRIVATE Threads::Threads)
# MindSpore closes the library between uses, while its worker threads still sleep in it.
target_link_options(ms_ops_kernels PRIVATE -Wl,-z,nodelete)

function(add_instruction_set name)
  add_library(loops_${name} OBJECT ${csrc}/runtime/loops/loops.cc)
  target_compile_definitions(loops_${name} PRIVATE MS_OPS_ISA=${name})
  target_compile_options(loops_${name} PRIVATE ${ARGN})
  target_link_libraries(ms_ops_kernels PRIVATE loops_${name})
endfunction()

add_instruction_set(baseline)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  add_instruction_set(avx2 -mavx2 -mf16c)
  add_instruction_set(avx512 -mavx512f -mavx512bw -mavx512vl -mavx512dq -mf16c)
endif()

install(TARGETS ms_ops_kernels LIBRARY DESTINATION ms_ops)

if(MS_OPS_KERNEL_TESTS)
  add_subdirectory(tests/kernels)
endif()
