file(GLOB_RECURSE sources CONFIGURE_DEPENDS src/*.cc)
plait_add_library(op-attrs ${sources})
target_link_libraries(plait-op-attrs PUBLIC fmt::fmt nlohmann_json::nlohmann_json)
