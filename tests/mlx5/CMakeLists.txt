# The software NIC. The folder `soft-nic` is its LD_LIBRARY_PATH and its SYSFS_PATH.
set(nic_folder ${CMAKE_CURRENT_BINARY_DIR}/soft-nic)
set(port ${nic_folder}/class/infiniband/mlx5_0/ports/1)
file(WRITE ${port}/state "4: ACTIVE\n")
file(WRITE ${port}/link_layer "InfiniBand\n")
file(WRITE ${port}/gids/0 "fe80:0000:0000:0000:0000:0000:0000:0001\n")

add_library(soft_ibverbs SHARED nic/objects.c nic/queues.c nic/responder.c nic/rings.c)
target_include_directories(soft_ibverbs PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(soft_ibverbs PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
if(WARPWAY_HAS_CUDA)
  target_sources(soft_ibverbs PRIVATE nic/gpu.c)
  target_include_directories(soft_ibverbs SYSTEM PRIVATE ${WARPWAY_CUDA_INCLUDE})
else()
  target_sources(soft_ibverbs PRIVATE nic/gpu_absent.c)
endif()
add_library(soft_mlx5 SHARED nic/direct.c)
target_link_libraries(soft_mlx5 PRIVATE soft_ibverbs)
foreach(name ibverbs mlx5)
  set_target_properties(soft_${name} PROPERTIES OUTPUT_NAME ${name} SOVERSION 1
                        C_VISIBILITY_PRESET default LIBRARY_OUTPUT_DIRECTORY ${nic_folder})
endforeach()

add_executable(test_mlx5 main.c test_format.c test_queues.c test_write_link.c job.c on_host.c)
target_include_directories(test_mlx5 PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(test_mlx5 PRIVATE warpway_objects soft_ibverbs PkgConfig::CMOCKA Threads::Threads)
add_dependencies(test_mlx5 soft_mlx5)
if(WARPWAY_HAS_CUDA AND NOT WARPWAY_SANITIZE)
  file(GLOB device_headers CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/include/warpway/*.*
       ${PROJECT_SOURCE_DIR}/include/warpway/detail/*)
  add_custom_command(
    OUTPUT on_gpu.o
    COMMAND ${WARPWAY_NVCC} -c -std=c++17 -arch=${WARPWAY_PROGRAM_ARCH} -Wno-deprecated-gpu-targets
            -Xcompiler -fPIC -I${PROJECT_SOURCE_DIR}/include ${CMAKE_CURRENT_SOURCE_DIR}/on_gpu.cu
            -o on_gpu.o
    DEPENDS on_gpu.cu issuers.h load.h ${device_headers}
    VERBATIM)
  target_sources(test_mlx5 PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/on_gpu.o)
  target_link_libraries(test_mlx5 PRIVATE ${WARPWAY_CUDART} stdc++ rt ${CMAKE_DL_LIBS})
else()
  target_sources(test_mlx5 PRIVATE on_gpu_absent.c)
endif()

function(add_soft_nic_test name)
  add_test(NAME ${name} COMMAND ${ARGN})
  set_tests_properties(${name} PROPERTIES SKIP_RETURN_CODE 77 RUN_SERIAL ON
                       ENVIRONMENT "LD_LIBRARY_PATH=${nic_folder};SYSFS_PATH=${nic_folder}")
endfunction()
add_soft_nic_test(mlx5-host test_mlx5 cpu)
add_soft_nic_test(mlx5-gpu test_mlx5 cuda)

add_soft_nic_test(soft-verbs-group test_group cpu random_mixes*)
add_soft_nic_test(soft-verbs-peer test_peer cpu weights_come*)
set_property(TEST soft-verbs-group soft-verbs-peer APPEND PROPERTY ENVIRONMENT WARPWAY_NETWORK=verbs)

set(selection --rounds 30 --only "@(transfer|word|order|collective|left)/*")
foreach(network mlx5 verbs)
  add_soft_nic_test(soft-${network}-wire wire-test ${network})
  add_soft_nic_test(soft-${network}-host heap-suite cpu threads --network ${network} --node-size 2
                    ${selection})
  if(NOT WARPWAY_SANITIZE)
    add_soft_nic_test(soft-${network}-gpu heap-suite cuda threads --network ${network} --pes 2
                      --node-size 1 ${selection})
  endif()
endforeach()
