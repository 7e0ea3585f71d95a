rdmad_library(rdmad_doctor . rdmad_proto rdmad_verbs rdmad_tls absl::time)
