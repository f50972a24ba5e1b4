# Adds the host side of the cft path to warpway_objects, or its stand-in. Comes after Cuda.cmake.
if(NOT WARPWAY_CFT)
  target_sources(warpway_objects PRIVATE src/platform/gpu_fabric_absent.c)
  return()
endif()

if(WARPWAY_HAS_CUDA)
  execute_process(COMMAND ${WARPWAY_NVCC} --version OUTPUT_VARIABLE nvcc_banner)
  string(REGEX REPLACE ".*release ([0-9.]+).*" "\\1" nvcc_version "${nvcc_banner}")
  file(STRINGS ${WARPWAY_CUDA_INCLUDE}/cuda.h endpoint_calls REGEX "cuLogicalEndpointCreate")
endif()
if(NOT (nvcc_version VERSION_GREATER_EQUAL 13.3 AND endpoint_calls))
  message(FATAL_ERROR "WARPWAY_CFT needs the nvcc and cuda.h of CUDA 13.3 or newer. In a new build "
                      "folder, name that nvcc with -DWARPWAY_NVCC=...; this one has ${WARPWAY_NVCC}")
endif()
target_sources(warpway_objects PRIVATE src/platform/gpu_fabric.c)
target_compile_definitions(warpway_objects PUBLIC WARPWAY_CFT)
