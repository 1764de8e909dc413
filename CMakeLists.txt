# Builds the native CPU kernels: the same sources into one library for each instruction set.
cmake_minimum_required(VERSION 3.18)
project(jaxdist LANGUAGES CXX)

option(JAXDIST_DEVELOP "Make warnings errors, and also build AVX-512's vectors for AVX2" OFF)
option(JAXDIST_SANITIZE "Build with AddressSanitizer" OFF)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()

find_package(Python REQUIRED COMPONENTS Interpreter)
execute_process(
  COMMAND "${Python_EXECUTABLE}" -c "import jaxlib; print(jaxlib.__path__[0], end='')"
  OUTPUT_VARIABLE JAXLIB)
file(GLOB SOURCES CONFIGURE_DEPENDS jaxdist/_native/*.cc)

function(add_kernels name lanes)
  set(target kernels_${name})
  add_library(${target} MODULE ${SOURCES})
  set_target_properties(${target} PROPERTIES
    UNITY_BUILD ON  # XLA's header takes longer to compile than most kernels
    SUFFIX .so CXX_STANDARD 17 CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON)
  target_include_directories(${target} SYSTEM PRIVATE "${JAXLIB}/include")
  target_compile_definitions(${target} PRIVATE JAXDIST_LANES=${lanes})
  # No vector crosses the library's boundary, so the ABI of passing one does not matter.
  target_compile_options(${target} PRIVATE ${ARGN} -Wall -Wextra -Wno-psabi)
  if(JAXDIST_DEVELOP)
    target_compile_options(${target} PRIVATE -Werror)
  endif()
  if(JAXDIST_SANITIZE)
    target_compile_options(${target} PRIVATE -fsanitize=address -O1 -g1)
    target_link_options(${target} PRIVATE -fsanitize=address)
  endif()
  install(TARGETS ${target} DESTINATION jaxdist/_native OPTIONAL)
endfunction()

add_kernels(baseline 4)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  add_kernels(avx2 8 -mavx2 -mfma)
  add_kernels(avx512 16 -mavx2 -mfma -mavx512f -mavx512bw -mavx512dq -mavx512vl)
  if(JAXDIST_DEVELOP)
    add_kernels(avx2_wide 16 -mavx2 -mfma)
  endif()
endif()
