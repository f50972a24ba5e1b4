# Adds start-up under mpirun and srun to warpway_objects, or its stand-in. Only the header is needed.

pkg_check_modules(PMIX QUIET pmix>=4)
if(PMIX_FOUND)
  target_sources(warpway_objects PRIVATE src/platform/pmix.c)
  target_include_directories(warpway_objects SYSTEM PRIVATE ${PMIX_INCLUDE_DIRS})
else()
  target_sources(warpway_objects PRIVATE src/platform/pmix_absent.c)
  message(NOTICE "Warpway: building without start-up under mpirun and srun, since PMIx 4 or newer "
                 "(libpmix-dev) was not found.")
endif()
