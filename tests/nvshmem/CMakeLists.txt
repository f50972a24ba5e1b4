# tests/python/test_nvshmem.py runs these.
if(WARPWAY_SANITIZE)
  return()
endif()

add_executable(nvshmem-host host.c host_other.c)
target_link_libraries(nvshmem-host PRIVATE warpway ${CMAKE_DL_LIBS})
set_target_properties(nvshmem-host PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

if(WARPWAY_HAS_CUDA)
  add_nvcc_program(nvshmem-gpu SOURCES gpu.cu gpu_other.cu)
  add_nvcc_program(nvshmem-gpu-rdc OPTIONAL SOURCES gpu.cu gpu_other.cu FLAGS -rdc=true)
endif()
