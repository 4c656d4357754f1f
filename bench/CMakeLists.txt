find_package(OpenMP REQUIRED COMPONENTS CXX)
find_package(OneDNN REQUIRED)

add_executable(plait-limits limits.cc)
plait_configure_target(plait-limits)
target_link_libraries(plait-limits PRIVATE OpenMP::OpenMP_CXX OneDNN::OneDNN)
