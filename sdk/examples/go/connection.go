package main

import (
	"context"
	"net"

	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/proto"

	rdmadv1 "rdmad/v1"
)

// Debian 12's gRPC is built on a Protobuf that cannot encode what its protoc-gen-go writes. With a
// later gRPC this codec can be left out.
type codec struct{}

func (codec) Name() string { return "proto" }

func (codec) Marshal(message interface{}) ([]byte, error) {
	return proto.Marshal(message.(proto.Message))
}

func (codec) Unmarshal(data []byte, message interface{}) error {
	return proto.Unmarshal(data, message.(proto.Message))
}

// Dial connects to client.sock or admin.sock. The kernel tells the daemon who calls, so it needs no TLS.
func Dial(socket string) (*grpc.ClientConn, error) {
	dial := func(ctx context.Context, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "unix", socket)
	}
	return grpc.Dial("localhost", grpc.WithInsecure(), grpc.WithContextDialer(dial),
		grpc.WithDefaultCallOptions(grpc.ForceCodec(codec{})))
}

// OpenSession gives the context for the session's calls. Its objects last until ctx is cancelled.
func OpenSession(ctx context.Context, connection *grpc.ClientConn) (context.Context, error) {
	stream, err := rdmadv1.NewEndpointsClient(connection).OpenSession(ctx)
	if err != nil {
		return nil, err
	}
	session, err := stream.Recv()
	if err != nil {
		return nil, err
	}
	return metadata.AppendToOutgoingContext(ctx, "rdmad-session", session.Token), nil
}
