package main

import (
	"context"
	"io"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	rdmadv1 "rdmad/v1"
)

const pieceBytes = 1 << 20

// Endpoint sends and receives messages of any size, one at a time. It is for one goroutine.
type Endpoint struct {
	stream rdmadv1.Messages_ExchangeClient
}

// OpenEndpoint joins the group under that name, until Close or the end of ctx.
func OpenEndpoint(ctx context.Context, connection *grpc.ClientConn, group, name string) (*Endpoint, error) {
	stream, err := rdmadv1.NewMessagesClient(connection).Exchange(ctx)
	if err != nil {
		return nil, err
	}
	endpoint := &Endpoint{stream}
	open := &rdmadv1.ExchangeRequest_Open{Open: &rdmadv1.OpenEndpointRequest{Group: group, Name: name}}
	if err := endpoint.request(&rdmadv1.ExchangeRequest{Kind: open}); err != nil {
		return nil, err
	}
	if _, err := stream.Recv(); err != nil {
		return nil, err
	}
	return endpoint, nil
}

// Send returns once the peer has the message.
func (e *Endpoint) Send(peer *rdmadv1.Peer, data []byte) error {
	piece := &rdmadv1.Piece{Peer: peer, Size: proto.Uint64(uint64(len(data)))}
	for first := true; first || len(data) > 0; first = false {
		piece.Data = data
		if len(data) > pieceBytes {
			piece.Data = data[:pieceBytes]
		}
		data = data[len(piece.Data):]
		if err := e.request(&rdmadv1.ExchangeRequest{Kind: &rdmadv1.ExchangeRequest_Piece{Piece: piece}}); err != nil {
			return err
		}
		piece = &rdmadv1.Piece{}
	}
	// Only Receive gives credit, so no message comes meanwhile.
	for {
		response, err := e.stream.Recv()
		if err != nil {
			return err
		}
		if outcome := response.GetOutcome(); outcome != nil {
			return status.Error(codes.Code(outcome.Status.GetCode()), outcome.Status.GetMessage())
		}
	}
}

// Receive waits for a message, and gives its sender and its bytes.
func (e *Endpoint) Receive() (*rdmadv1.Peer, []byte, error) {
	if err := e.request(&rdmadv1.ExchangeRequest{Kind: &rdmadv1.ExchangeRequest_Credit{Credit: 1}}); err != nil {
		return nil, nil, err
	}
	var first *rdmadv1.Piece
	var data []byte
	for first == nil || uint64(len(data)) < first.GetSize() {
		response, err := e.stream.Recv()
		if err != nil {
			return nil, nil, err
		}
		if first == nil {
			first = response.GetPiece()
		}
		data = append(data, response.GetPiece().GetData()...)
	}
	// Only now does the sender hear of success.
	return first.Peer, data, e.request(&rdmadv1.ExchangeRequest{Kind: &rdmadv1.ExchangeRequest_Confirm{Confirm: 1}})
}

// Close waits until the daemon has read every request, and has closed the endpoint.
func (e *Endpoint) Close() error {
	if err := e.stream.CloseSend(); err != nil {
		return err
	}
	if err := e.awaitEnd(); err != io.EOF {
		return err
	}
	return nil
}

func (e *Endpoint) request(request *rdmadv1.ExchangeRequest) error {
	if err := e.stream.Send(request); err != io.EOF {
		return err
	}
	return e.awaitEnd() // The call has ended, and only reading tells why.
}

func (e *Endpoint) awaitEnd() error {
	for {
		if _, err := e.stream.Recv(); err != nil {
			return err
		}
	}
}
