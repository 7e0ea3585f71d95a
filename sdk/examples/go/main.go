// Creates resources, waits for a member of a group, and has it echo two messages.
package main

import (
	"bytes"
	"context"
	"crypto/rand"
	"fmt"
	"log"
	"os"
	"strings"

	"google.golang.org/grpc"

	rdmadv1 "rdmad/v1"
)

func main() {
	log.SetFlags(0)
	if len(os.Args) != 3 || !strings.Contains(os.Args[2], "/") {
		log.Print("Usage: example CLIENT_SOCKET GROUP/NAME")
		os.Exit(2)
	}
	group, name, _ := strings.Cut(os.Args[2], "/")
	if err := run(os.Args[1], group, name); err != nil {
		log.Fatal(err)
	}
}

func run(socket, group, name string) error {
	connection, err := Dial(socket)
	if err != nil {
		return err
	}
	defer connection.Close()
	ctx, endSession := context.WithCancel(context.Background())
	defer endSession()
	if ctx, err = OpenSession(ctx, connection); err != nil {
		return err
	}
	if err := createVector(ctx, connection, group); err != nil {
		return err
	}
	if err := awaitMember(ctx, connection, group, name); err != nil {
		return err
	}
	return askForEchoes(ctx, connection, group, name)
}

func createVector(ctx context.Context, connection *grpc.ClientConn, group string) error {
	resources := rdmadv1.NewResourcesClient(connection)
	domain, err := resources.CreateProtectionDomain(ctx,
		&rdmadv1.CreateProtectionDomainRequest{Name: "example"})
	if err != nil {
		return err
	}
	vector, err := resources.CreateAddressVector(ctx, &rdmadv1.CreateAddressVectorRequest{
		Name:             "peers",
		ProtectionDomain: &rdmadv1.ObjectRef{Key: &rdmadv1.ObjectRef_Handle{Handle: domain.Handle}},
		FollowGroup:      group,
	})
	if err != nil {
		return err
	}
	fmt.Printf("the vector %s follows %s on a %s device\n", vector.Name, vector.Group, domain.DeviceKind)
	return nil
}

func awaitMember(ctx context.Context, connection *grpc.ClientConn, group, name string) error {
	ctx, endWatch := context.WithCancel(ctx)
	defer endWatch()
	watch, err := rdmadv1.NewDirectoryClient(connection).Watch(ctx, &rdmadv1.WatchRequest{Group: group})
	if err != nil {
		return err
	}
	for {
		update, err := watch.Recv()
		if err != nil {
			return err
		}
		if update.SnapshotBegin {
			fmt.Println("watching", group)
		}
		for _, change := range update.Changes {
			if change.Kind == rdmadv1.WatchResponse_Change_KIND_JOINED && change.Member.Name == name {
				fmt.Println(name, "has joined")
				return nil
			}
		}
	}
}

func askForEchoes(ctx context.Context, connection *grpc.ClientConn, group, name string) error {
	endpoint, err := OpenEndpoint(ctx, connection, group, fmt.Sprint("go-", os.Getpid()))
	if err != nil {
		return err
	}
	large := make([]byte, 5<<20)
	if _, err := rand.Read(large); err != nil {
		return err
	}
	for _, data := range [][]byte{[]byte("hello"), large} {
		if err := endpoint.Send(&rdmadv1.Peer{Name: name}, data); err != nil {
			return err
		}
		sender, answer, err := endpoint.Receive()
		if err != nil {
			return err
		}
		verdict := "other"
		if bytes.Equal(answer, data) {
			verdict = "the same"
		}
		fmt.Printf("%s answered with %s %d bytes\n", sender.Name, verdict, len(answer))
	}
	return endpoint.Close()
}
