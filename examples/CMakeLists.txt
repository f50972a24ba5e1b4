add_executable(example-load-model load_model.c)
target_link_libraries(example-load-model PRIVATE warpway)
set_target_properties(example-load-model PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
