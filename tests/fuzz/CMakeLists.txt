# Only the preset `fuzz` builds it, with Clang. In the others it is there for the linter.
rdmad_program(fuzz . rdmad_core rdmad_null_host rdmad_soft)
target_sources(fuzz PRIVATE ${PROJECT_SOURCE_DIR}/server/rc/rc_signal.cc)
target_link_options(fuzz PRIVATE -fsanitize=fuzzer)
set_target_properties(fuzz PROPERTIES EXCLUDE_FROM_ALL ON RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/testbin)
