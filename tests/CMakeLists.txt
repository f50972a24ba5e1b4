pkg_check_modules(CMOCKA REQUIRED IMPORTED_TARGET cmocka)

add_library(test_support OBJECT c/support.c c/faults.c)
target_link_libraries(test_support PUBLIC warpway_objects PkgConfig::CMOCKA)
target_include_directories(test_support SYSTEM PRIVATE ${WARPWAY_CUFILE_INCLUDE}
                           $<$<BOOL:${WARPWAY_HAS_CUDA}>:${WARPWAY_CUDA_INCLUDE}>)
target_compile_definitions(test_support PRIVATE $<$<BOOL:${WARPWAY_HAS_CUDA}>:WARPWAY_HAS_CUDA>
                                                $<$<BOOL:${WARPWAY_HAS_CUFILE}>:WARPWAY_HAS_CUFILE>)
foreach(function pread preadv2 madvise mincore open dlsym
                 io_uring_queue_init io_uring_submit io_uring_wait_cqe_timeout)
  target_link_options(test_support INTERFACE LINKER:--wrap=${function})
endforeach()

function(add_double name soversion)
  add_library(fake_${name} SHARED doubles/fake_${name}.c)
  target_include_directories(fake_${name} PRIVATE ../src)
  target_include_directories(fake_${name} SYSTEM PRIVATE ${WARPWAY_CUFILE_INCLUDE} ${WARPWAY_CUDA_INCLUDE})
  set_target_properties(fake_${name} PROPERTIES OUTPUT_NAME ${name} SOVERSION ${soversion}
                        C_VISIBILITY_PRESET default LIBRARY_OUTPUT_DIRECTORY doubles)
endfunction()

if(WARPWAY_HAS_CUDA)
  add_double(cuda 1)
endif()
if(WARPWAY_HAS_CUFILE)
  add_double(cufile 0)
  target_link_libraries(fake_cufile PRIVATE fake_cuda)
endif()

# Each program runs on host memory, on the GPU (a skip without one), and on the doubles.
foreach(name decisions context paths auto model)
  add_executable(test_${name} c/test_${name}.c)
  target_include_directories(test_${name} PRIVATE ../src)
  target_link_libraries(test_${name} PRIVATE test_support warpway_objects)
  add_test(NAME ${name}-host COMMAND test_${name} cpu)
  if(name STREQUAL decisions)
    continue()
  endif()
  add_test(NAME ${name}-gpu COMMAND test_${name} cuda)
  set_tests_properties(${name}-gpu PROPERTIES SKIP_RETURN_CODE 77 RUN_SERIAL ON)
  if(WARPWAY_HAS_CUDA)
    add_test(NAME ${name}-double COMMAND test_${name} cuda)
    set_tests_properties(${name}-double PROPERTIES
                         ENVIRONMENT LD_LIBRARY_PATH=${CMAKE_CURRENT_BINARY_DIR}/doubles)
  endif()
endforeach()
