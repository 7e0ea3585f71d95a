"""The messages of the gRPC API, which the build generates from proto/rdmad/v1."""
