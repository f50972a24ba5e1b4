pkg_check_modules(CMOCKA REQUIRED IMPORTED_TARGET cmocka)

add_library(test_support OBJECT c/support.c c/faults.c c/conformance.c)
target_include_directories(test_support PRIVATE ../src)
target_link_libraries(test_support PUBLIC warpway_objects PkgConfig::CMOCKA)
target_include_directories(test_support SYSTEM PRIVATE ${WARPWAY_CUFILE_INCLUDE}
                           $<$<BOOL:${WARPWAY_HAS_CUDA}>:${WARPWAY_CUDA_INCLUDE}>)
target_compile_definitions(test_support PRIVATE $<$<BOOL:${WARPWAY_HAS_CUDA}>:WARPWAY_HAS_CUDA>
                                                $<$<BOOL:${WARPWAY_HAS_CUFILE}>:WARPWAY_HAS_CUFILE>)
file(STRINGS c/faults.c wrappers REGEX "^WRAP")
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS c/faults.c)
foreach(wrapper ${wrappers})
  string(REGEX REPLACE "^WRAP\\([^,]+, ([a-z0-9_]+).*" "\\1" function "${wrapper}")
  target_link_options(test_support INTERFACE LINKER:--wrap=${function})
endforeach()

add_subdirectory(nvshmem)

function(add_double name soversion)
  add_library(fake_${name} SHARED doubles/fake_${name}.c)
  target_include_directories(fake_${name} PRIVATE ../src)
  target_include_directories(fake_${name} SYSTEM PRIVATE ${WARPWAY_CUFILE_INCLUDE} ${WARPWAY_CUDA_INCLUDE})
  set_target_properties(fake_${name} PROPERTIES OUTPUT_NAME ${name} SOVERSION ${soversion}
                        C_VISIBILITY_PRESET default LIBRARY_OUTPUT_DIRECTORY doubles)
endfunction()

if(WARPWAY_HAS_CUDA)
  add_double(cuda 1)
  set(codec "$<FILTER:$<TARGET_OBJECTS:warpway_objects>,INCLUDE,/src/codec/[^/]*$>")
  target_sources(fake_cuda PRIVATE doubles/fake_kernels.c "$<FILTER:${codec},EXCLUDE,/run[.][^/]*$>")
  target_include_directories(fake_cuda PRIVATE ../include)
  target_link_libraries(fake_cuda PRIVATE PkgConfig::ISAL)
endif()
if(WARPWAY_HAS_CUFILE)
  add_double(cufile 0)
  target_link_libraries(fake_cufile PRIVATE fake_cuda)
endif()

if(WARPWAY_HAS_CUDA)
  add_subdirectory(cft)
endif()

add_library(job_support OBJECT c/job.c)
target_include_directories(job_support PRIVATE ../src)
target_link_libraries(job_support PRIVATE test_support)

add_library(attention_support OBJECT c/attention_scene.c c/attention_reference.c)
target_include_directories(attention_support PRIVATE ../src)
target_link_libraries(attention_support PRIVATE test_support)

add_library(depot_support OBJECT c/depot.c)
target_include_directories(depot_support PRIVATE ../src)
target_link_libraries(depot_support PRIVATE test_support)

add_library(save_support OBJECT c/edition.c doubles/steps.c)
target_include_directories(save_support PRIVATE ../src)
target_link_libraries(save_support PRIVATE test_support)

# Each program runs on host memory, on the GPU (a skip without one), and on the doubles.
file(GLOB programs CONFIGURE_DEPENDS c/test_*.c)
foreach(program ${programs})
  string(REGEX REPLACE ".*/test_(.*)\\.c" "\\1" name ${program})
  add_executable(test_${name} ${program})
  target_include_directories(test_${name} PRIVATE ../src)
  target_link_libraries(test_${name} PRIVATE test_support warpway_objects)
  add_test(NAME ${name}-host COMMAND test_${name} cpu)
  if(name MATCHES "^(decisions|nics|options|routes|write_bw)$")
    continue()
  endif()
  add_test(NAME ${name}-gpu COMMAND test_${name} cuda)
  set_tests_properties(${name}-gpu PROPERTIES SKIP_RETURN_CODE 77 RUN_SERIAL ON)
  if(name MATCHES "^(group|peer|kv_.*)$") # the doubles have no heaps
    target_link_libraries(test_${name} PRIVATE job_support)
  elseif(WARPWAY_HAS_CUDA)
    add_test(NAME ${name}-double COMMAND test_${name} cuda)
    set_tests_properties(${name}-double PROPERTIES
                         ENVIRONMENT LD_LIBRARY_PATH=${CMAKE_CURRENT_BINARY_DIR}/doubles)
  endif()
endforeach()

foreach(name attention merge sparse tokens)
  target_link_libraries(test_kv_${name} PRIVATE attention_support)
endforeach()

foreach(name model order refusals store)
  target_link_libraries(test_kv_${name} PRIVATE depot_support)
endforeach()

foreach(name save save_steps)
  target_link_libraries(test_${name} PRIVATE save_support)
endforeach()

foreach(part baseline bound failure pairing report side)
  target_sources(test_write_bw PRIVATE ../cli/write_${part}.c)
endforeach()
target_link_options(test_write_bw PRIVATE LINKER:--wrap=ww_cuda_device_count,--wrap=ww_write_gpu_describe)

add_subdirectory(crash)
add_subdirectory(heap)
add_subdirectory(wire)
add_subdirectory(mlx5)
add_subdirectory(soak)
