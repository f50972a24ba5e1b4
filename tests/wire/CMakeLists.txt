add_executable(wire-test failures.c main.c messages.c partings.c rig.c transfers.c verbs.c)
target_include_directories(wire-test PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(wire-test PRIVATE warpway_objects PkgConfig::CMOCKA)
foreach(function ww_gpu_about ww_gpu_rdma_check_order ww_gpu_rdma_export)
  target_link_options(wire-test PRIVATE LINKER:--wrap=${function})
endforeach()

# On a machine with no adapter, `make test-rdma` runs the first in a guest.
foreach(wire verbs ucx)
  add_test(NAME wire-${wire} COMMAND wire-test ${wire})
  set_tests_properties(wire-${wire} PROPERTIES SKIP_RETURN_CODE 77)
endforeach()
