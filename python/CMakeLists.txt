find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)

file(GLOB native_sources CONFIGURE_DEPENDS *.c)
add_library(warpway_python MODULE ${native_sources})
target_link_libraries(warpway_python PRIVATE warpway_objects Python::Module)
target_compile_definitions(warpway_python PRIVATE Py_LIMITED_API=0x030A0000)
# Otherwise its calls could bind to another libwarpway in the same process.
target_link_options(warpway_python PRIVATE LINKER:-Bsymbolic)
set_target_properties(warpway_python PROPERTIES PREFIX "" OUTPUT_NAME _native SUFFIX .abi3.so
                                                LIBRARY_OUTPUT_DIRECTORY warpway)

if(SKBUILD)
  install(TARGETS warpway_python DESTINATION warpway)
  install(TARGETS warpway_cli DESTINATION warpway/bin)
else()
  file(GLOB modules CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} warpway/*.py)
  foreach(module ${modules})
    configure_file(${module} ${module} COPYONLY)
  endforeach()
endif()
