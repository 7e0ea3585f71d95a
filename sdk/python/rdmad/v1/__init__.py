"""The messages of the gRPC API, which the build generates from proto/rdmad/v1."""

from . import admin_pb2, directory_pb2, endpoints_pb2, messages_pb2, resources_pb2  # noqa: F401
