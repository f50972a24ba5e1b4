foreach(name attention batch checkpoint group_load load_model pipeline read_write ring stream stripes
             transform)
  string(REPLACE _ - program example-${name})
  add_executable(${program} ${name}.c)
  target_link_libraries(${program} PRIVATE warpway)
  set_target_properties(${program} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
endforeach()

if(WARPWAY_HAS_CUDA AND NOT WARPWAY_SANITIZE)
  set(program ${PROJECT_BINARY_DIR}/example-pipeline-kernel)
  file(GLOB headers ${PROJECT_SOURCE_DIR}/include/warpway/*.h)
  add_custom_command(
    OUTPUT ${program}
    COMMAND ${WARPWAY_NVCC} -arch=${WARPWAY_CUDA_ARCH} -Wno-deprecated-gpu-targets
            -I${PROJECT_SOURCE_DIR}/include ${CMAKE_CURRENT_SOURCE_DIR}/pipeline_kernel.cu
            -L${PROJECT_BINARY_DIR} -lwarpway -Xlinker -rpath=${PROJECT_BINARY_DIR} -o ${program}
    DEPENDS pipeline_kernel.cu check.h ${headers}
    VERBATIM)
  add_custom_target(kernel-example ALL DEPENDS ${program})
  add_dependencies(kernel-example warpway)

  foreach(name fused_all_reduce halo read_in_kernel ring_kernel)
    string(REPLACE _ - program example-${name})
    add_nvcc_program(${program} SOURCES ${name}.cu)
  endforeach()
endif()
