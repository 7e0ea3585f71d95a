rdmad_library(rdmad_null_host . rdmad_engine)
