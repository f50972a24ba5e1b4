# add_nvcc_program(NAME [OPTIONAL] SOURCES file.cu... [FLAGS flag...])
# A program on the public headers, in the top build folder. To build quickly it has code for one
# architecture, and PTX for newer ones. An OPTIONAL one is built only when asked for by name.

set(WARPWAY_PROGRAM_ARCH sm_90 CACHE STRING "nvcc's -arch for the heap's examples and tests")

function(add_nvcc_program name)
  cmake_parse_arguments(PARSE_ARGV 1 given OPTIONAL "" "SOURCES;FLAGS")
  set(program ${PROJECT_BINARY_DIR}/${name})
  file(GLOB_RECURSE headers CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/include/* *.h *.cuh)
  list(TRANSFORM given_SOURCES PREPEND ${CMAKE_CURRENT_SOURCE_DIR}/)
  add_custom_command(
    OUTPUT ${program}
    COMMAND ${WARPWAY_NVCC} -std=c++17 -arch=${WARPWAY_PROGRAM_ARCH} -Wno-deprecated-gpu-targets
            ${given_FLAGS} -I${PROJECT_SOURCE_DIR}/include ${given_SOURCES}
            -L${PROJECT_BINARY_DIR} -lwarpway -Xlinker -rpath=$ORIGIN -o ${program}
    DEPENDS ${given_SOURCES} ${headers}
    VERBATIM)
  if(NOT given_OPTIONAL)
    set(by_default ALL)
  endif()
  add_custom_target(build-${name} ${by_default} DEPENDS ${program})
  add_dependencies(build-${name} warpway)
endfunction()
