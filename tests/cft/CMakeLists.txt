# Linked, so that it is the libcuda that the library then finds.
add_library(fake_switch SHARED ../doubles/fake_switch.c ../doubles/fake_switch_rest.c
            $<$<BOOL:${WARPWAY_CFT}>:${CMAKE_CURRENT_SOURCE_DIR}/../doubles/fake_switch_endpoints.c>)
target_include_directories(fake_switch PUBLIC .. ../../src ../../include)
target_include_directories(fake_switch SYSTEM PUBLIC ${WARPWAY_CUDA_INCLUDE})
set_target_properties(fake_switch PROPERTIES OUTPUT_NAME cuda SOVERSION 1 C_VISIBILITY_PRESET default)

add_executable(test_fabric_start test_start.c)
target_link_libraries(test_fabric_start PRIVATE warpway_objects fake_switch PkgConfig::CMOCKA)
add_test(NAME fabric-start COMMAND test_fabric_start)
