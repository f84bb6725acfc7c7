// Command agent is an SSH agent with one new key. litewitness requires its key in an SSH agent.
//
//	agent SOCKET NAME
//
// Once it listens, it prints the key's SSH fingerprint and its verifier key as the cosigner NAME.
package main

import (
	"crypto/ed25519"
	"fmt"
	"log"
	"net"
	"os"

	"filippo.io/torchwood"
	"golang.org/x/crypto/ssh"
	"golang.org/x/crypto/ssh/agent"
)

func main() {
	log.Fatal(serve(os.Args[1], os.Args[2]))
}

func serve(socket, name string) error {
	public, private, err := ed25519.GenerateKey(nil)
	if err != nil {
		return err
	}
	keyring := agent.NewKeyring()
	if err := keyring.Add(agent.AddedKey{PrivateKey: private}); err != nil {
		return err
	}
	sshKey, err := ssh.NewPublicKey(public)
	if err != nil {
		return err
	}
	cosigner, err := torchwood.NewCosignatureSigner(name, private)
	if err != nil {
		return err
	}
	listener, err := net.Listen("unix", socket)
	if err != nil {
		return err
	}
	fmt.Println(ssh.FingerprintSHA256(sshKey), cosigner.Verifier())
	connection, err := listener.Accept()
	if err != nil {
		return err
	}
	return agent.ServeAgent(keyring, connection)
}
