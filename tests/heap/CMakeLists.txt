file(GLOB suite_sources CONFIGURE_DEPENDS *.c)
list(FILTER suite_sources EXCLUDE REGEX "/gpu[^/]*$")
add_executable(heap-suite ${suite_sources})
target_link_libraries(heap-suite PRIVATE warpway Threads::Threads m)
# The tables of cases leave out the fields that are zero.
target_compile_options(heap-suite PRIVATE -Wno-missing-field-initializers)

if(WARPWAY_HAS_CUDA AND NOT WARPWAY_SANITIZE)
  file(GLOB device_headers CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/include/warpway/*.*
       ${PROJECT_SOURCE_DIR}/include/warpway/detail/*)
  foreach(name script litmus)
    add_custom_command(
      OUTPUT ${name}.o
      COMMAND ${WARPWAY_NVCC} -c -std=c++17 -lineinfo -arch=${WARPWAY_PROGRAM_ARCH}
              -Wno-deprecated-gpu-targets -Xcompiler -fPIC -I${PROJECT_SOURCE_DIR}/include
              ${CMAKE_CURRENT_SOURCE_DIR}/${name}.cu -o ${name}.o
      DEPENDS ${name}.cu kernels.h litmus.h litmus_rounds.h outlined.cuh script.h ${device_headers}
      VERBATIM)
    target_sources(heap-suite PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/${name}.o)
  endforeach()
  find_library(WARPWAY_CUDART cudart_static REQUIRED
               HINTS ${WARPWAY_CUDA_INCLUDE}/../lib64 ${WARPWAY_CUDA_INCLUDE}/../lib)
  target_sources(heap-suite PRIVATE gpu.c)
  target_include_directories(heap-suite SYSTEM PRIVATE ${WARPWAY_CUDA_INCLUDE})
  target_link_libraries(heap-suite PRIVATE ${WARPWAY_CUDART} stdc++ rt ${CMAKE_DL_LIBS})
else()
  target_sources(heap-suite PRIVATE gpu_absent.c)
endif()

# A million rounds once on the host. Without MPS, processes on a GPU take 4.5 ms for each turn.
function(add_suite_run name)
  add_test(NAME heap-${name} COMMAND heap-suite ${ARGN})
  set_tests_properties(heap-${name} PROPERTIES SKIP_RETURN_CODE 77 RUN_SERIAL ON)
endfunction()
add_suite_run(host-threads cpu threads --rounds 2000)
if(WARPWAY_SANITIZE)
  add_suite_run(host-processes cpu processes --rounds 2000)
else()
  add_suite_run(host-processes cpu processes)
  add_suite_run(gpu-threads cuda threads)
  add_suite_run(gpu-processes cuda processes --pes 2 --rounds 64)
  add_suite_run(gpu-ucx cuda threads --pes 2 --rounds 64 --network ucx --node-size 1)
  add_suite_run(gpu-ucx-pairs cuda threads --pes 3 --rounds 16 --network ucx --node-size 2)
  add_suite_run(host-ucx cpu processes --rounds 200 --network ucx --node-size 1)
endif()
# UCX is not built with ThreadSanitizer, which so cannot see how it synchronises.
if(NOT WARPWAY_SANITIZE MATCHES thread)
  add_suite_run(host-ucx-pairs cpu processes --pes 3 --rounds 16 --network ucx --node-size 2
                --timeout-ms 3000)
  set_tests_properties(heap-host-ucx-pairs PROPERTIES ENVIRONMENT WARPWAY_UCX_THREADS=2)
endif()
