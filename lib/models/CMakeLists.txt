file(GLOB_RECURSE sources CONFIGURE_DEPENDS src/*.cc)
plait_add_library(models ${sources})
target_link_libraries(plait-models PUBLIC plait::runtime)
