add_executable(dump_logits dump_logits.cpp)
target_link_libraries(dump_logits PRIVATE tokenmill_model)

add_executable(dump_weights dump_weights.cpp)
target_link_libraries(dump_weights PRIVATE tokenmill_model)

add_executable(time_models time_models.cpp)
target_link_libraries(time_models PRIVATE tokenmill_model)

add_executable(walk_schemas walk_schemas.cpp)
target_include_directories(walk_schemas PRIVATE ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(walk_schemas PRIVATE tokenmill_text)

add_executable(dump_audio dump_audio.cpp)
target_link_libraries(dump_audio PRIVATE tokenmill_media)

add_executable(dump_image dump_image.cpp)
target_link_libraries(dump_image PRIVATE tokenmill_model)

add_executable(dump_drafts dump_drafts.cpp)
target_link_libraries(dump_drafts PRIVATE tokenmill_engine)
