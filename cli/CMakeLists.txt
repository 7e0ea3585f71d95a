rdmad_library(rdmad_cli_support support rdmad_os CLI11::CLI11 protobuf::libprotobuf absl::cord
              absl::time)
rdmad_program(rdmactl . rdmad_cli_support rdmad_client rdmad_probe PkgConfig::ncurses)
# With no daemon, `doctor` reads the config and selects ports as the daemon would.
target_link_libraries(rdmactl PRIVATE rdmad_doctor rdmad_config rdmad_soft rdmad_selection)
# With the C library inside it, it is one file that runs from anywhere.
target_sources(rdmactl PRIVATE $<TARGET_OBJECTS:rdmad_c_objects>)
target_link_libraries(rdmactl PRIVATE rdmad_core)
# The macros of curses.h would clash with names in the other files.
set_source_files_properties(full_screen.cc PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
install(TARGETS rdmactl)
