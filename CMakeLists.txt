cmake_minimum_required(VERSION 3.22)

file(STRINGS include/warpway/base.h version_line REGEX "define WW_VERSION ")
string(REGEX MATCH "[0-9]+\\.[0-9]+\\.[0-9]+" version "${version_line}")
project(warpway VERSION ${version} LANGUAGES C)

option(WARPWAY_CUDA "Build for GPUs if nvcc is found" ON)
option(WARPWAY_CFT "Build the cft path, which needs CUDA 13.3" OFF)
option(WARPWAY_TESTS "Build the tests" OFF)
option(WARPWAY_FUZZ "Build the fuzzers in place of the tests; needs clang" OFF)
option(WARPWAY_PYTHON "Build the Python package, in build/python" OFF)
option(WARPWAY_WERROR "Treat warnings as errors" OFF)
set(WARPWAY_SANITIZE "" CACHE STRING "Sanitizers, such as address,undefined")

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE RelWithDebInfo)
endif()
set(CMAKE_C_STANDARD 11)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_BUILD_RPATH_USE_ORIGIN ON)
add_compile_definitions(_GNU_SOURCE)
add_compile_options(-Wall -Wextra -Wshadow -Wstrict-prototypes $<$<BOOL:${WARPWAY_WERROR}>:-Werror>)
if(WARPWAY_SANITIZE)
  add_compile_options(-fsanitize=${WARPWAY_SANITIZE} -fno-sanitize-recover=all -fno-omit-frame-pointer)
  add_compile_options(-O1) # builds a third sooner
  add_link_options(-fsanitize=${WARPWAY_SANITIZE})
endif()

include(GNUInstallDirs)
find_package(Threads REQUIRED)
find_package(PkgConfig)
if(PKG_CONFIG_FOUND)
  pkg_check_modules(URING IMPORTED_TARGET liburing)
  pkg_check_modules(YAJL IMPORTED_TARGET yajl)
  pkg_check_modules(ISAL IMPORTED_TARGET libisal)
endif()
find_path(VERBS_INCLUDE infiniband/mlx5dv.h)
find_path(UCX_INCLUDE ucp/api/ucp.h)
if(NOT (URING_FOUND AND YAJL_FOUND AND ISAL_FOUND AND VERBS_INCLUDE AND UCX_INCLUDE))
  message(FATAL_ERROR "Warpway needs liburing, YAJL, ISA-L and the headers of libibverbs and UCX. "
                      "On Debian or Ubuntu, run this as root:\n"
                      "  apt-get install pkg-config python3-dev liburing-dev libyajl-dev libisal-dev "
                      "libibverbs-dev libucx-dev libpmix-dev")
endif()
include_directories(SYSTEM ${VERBS_INCLUDE} ${UCX_INCLUDE})

# Objects, so that the wheel's programs and the fault-injecting tests can hold the library whole.
file(GLOB sources CONFIGURE_DEPENDS
     src/base/*.c src/core/*.c src/paths/*.c src/formats/*.c src/codec/*.c src/model/*.c
     src/issuers/*.c src/proxy/*.c src/heap/*.c src/group/*.c src/kv/*.c src/doctor/*.c src/platform/*.c)
list(FILTER sources EXCLUDE REGEX "platform/(cuda|cufile|gpu|pmix)[^/]*$") # chosen among in cmake/
add_library(warpway_objects OBJECT ${sources})
target_include_directories(warpway_objects PUBLIC include PRIVATE src)
target_link_libraries(warpway_objects PUBLIC PkgConfig::URING PkgConfig::YAJL PkgConfig::ISAL
                                             Threads::Threads ${CMAKE_DL_LIBS} m)
# At -O2, GCC leaves loops of unknown length scalar.
set_source_files_properties(src/codec/pack.c src/codec/unpack.c src/codec/recast.c
                            src/codec/streams_avx2.c src/kv/host_vectors.c src/kv/store_lists.c
                            src/kv/tokens_host.c PROPERTIES COMPILE_OPTIONS -ftree-vectorize)
include(cmake/Cuda.cmake)
include(cmake/Cft.cmake)
include(cmake/Pmix.cmake)

add_library(warpway SHARED)
target_link_libraries(warpway PRIVATE warpway_objects)
target_link_options(warpway PRIVATE LINKER:-z,nodelete) # UCX and PMIx keep callbacks into it
target_include_directories(warpway PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
                                          $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
target_compile_definitions(warpway INTERFACE ${WARPWAY_CFT_FLAG})
set_target_properties(warpway PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION 0)
set(symbol_map ${PROJECT_SOURCE_DIR}/cmake/warpway.map)
target_link_options(warpway PRIVATE LINKER:--version-script=${symbol_map},--no-undefined-version)
set_target_properties(warpway PROPERTIES LINK_DEPENDS ${symbol_map})

file(GLOB cli_sources CONFIGURE_DEPENDS cli/*.c)
add_executable(warpway_cli ${cli_sources})
set_target_properties(warpway_cli PROPERTIES OUTPUT_NAME warpway)
if(SKBUILD)
  target_link_libraries(warpway_cli PRIVATE warpway_objects)
else()
  target_link_libraries(warpway_cli PRIVATE warpway PkgConfig::YAJL PkgConfig::ISAL Threads::Threads)
endif()
target_link_libraries(warpway_cli PRIVATE m)

if(WARPWAY_PYTHON OR SKBUILD)
  add_subdirectory(python)
endif()
if(SKBUILD)
  return()
endif()

add_executable(generate-model bench/generate_model.c cli/synthetic.c)
target_include_directories(generate-model PRIVATE cli)
target_link_libraries(generate-model PRIVATE warpway)

# The loops that bench/storage.py times.
add_library(storage-timing MODULE bench/warpway_timing.c cli/ceilings.c cli/common.c cli/io_crew.c
            cli/json.c cli/noise.c cli/output.c cli/parallel.c cli/residency.c)
set_target_properties(storage-timing PROPERTIES PREFIX "" C_VISIBILITY_PRESET default)
target_include_directories(storage-timing PRIVATE cli)
target_link_libraries(storage-timing PRIVATE warpway PkgConfig::YAJL Threads::Threads ${CMAKE_DL_LIBS})
target_link_options(storage-timing PRIVATE LINKER:-Bsymbolic)
if(WARPWAY_HAS_CUFILE)
  target_sources(storage-timing PRIVATE bench/cufile_timing.c)
  target_include_directories(storage-timing PRIVATE src)
  target_include_directories(storage-timing SYSTEM PRIVATE ${WARPWAY_CUFILE_INCLUDE} ${WARPWAY_CUDA_INCLUDE})
endif()

if(WARPWAY_HAS_CUDA)
  add_executable(kernel-bench bench/kernel_bench.c)
  target_include_directories(kernel-bench PRIVATE src)
  target_include_directories(kernel-bench SYSTEM PRIVATE ${WARPWAY_CUDA_INCLUDE})
  target_link_libraries(kernel-bench PRIVATE warpway_objects m)
endif()

include(cmake/NvccProgram.cmake)
add_subdirectory(examples)

include(cmake/Install.cmake)
if(WARPWAY_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
if(WARPWAY_TESTS OR WARPWAY_FUZZ)
  add_subdirectory(tests/fuzz)
endif()
