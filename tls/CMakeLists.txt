rdmad_library(rdmad_tls . rdmad_os OpenSSL::SSL gRPC::grpc++ absl::time)
