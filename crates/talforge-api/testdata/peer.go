// A server made of the libraries that Talos's own is made of: its TLS settings, grpc-go, COSI's state service and its
// resource types. It prints the address of a configured API and of a maintenance one, and stops at the end of its input.
package main

import (
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"os"

	cosi "github.com/cosi-project/runtime/api/v1alpha1"
	"github.com/cosi-project/runtime/pkg/resource"
	"github.com/cosi-project/runtime/pkg/state"
	"github.com/cosi-project/runtime/pkg/state/impl/inmem"
	"github.com/cosi-project/runtime/pkg/state/impl/namespaced"
	"github.com/cosi-project/runtime/pkg/state/protobuf/server"
	talostls "github.com/siderolabs/crypto/tls"
	"github.com/siderolabs/crypto/x509"
	"github.com/siderolabs/talos/pkg/machinery/api/machine"
	"github.com/siderolabs/talos/pkg/machinery/config/configloader"
	"github.com/siderolabs/talos/pkg/machinery/constants"
	"github.com/siderolabs/talos/pkg/machinery/nethelpers"
	"github.com/siderolabs/talos/pkg/machinery/resources/block"
	"github.com/siderolabs/talos/pkg/machinery/resources/config"
	"github.com/siderolabs/talos/pkg/machinery/resources/hardware"
	"github.com/siderolabs/talos/pkg/machinery/resources/k8s"
	"github.com/siderolabs/talos/pkg/machinery/resources/network"
	"github.com/siderolabs/talos/pkg/machinery/resources/runtime"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

type service struct {
	machine.UnimplementedMachineServiceServer
}

// Answers with what it understood of the request.
func (service) ApplyConfiguration(ctx context.Context, in *machine.ApplyConfigurationRequest) (*machine.ApplyConfigurationResponse, error) {
	if in.Mode == machine.ApplyConfigurationRequest_NO_REBOOT {
		return nil, status.Errorf(codes.InvalidArgument, "needs a reboot\ndiff:\n%s", in.Data)
	}
	understood := fmt.Sprintln(string(in.Data), in.Mode, in.DryRun, in.TryModeTimeout.AsDuration(), metadata.ValueFromIncomingContext(ctx, "node"))
	return &machine.ApplyConfigurationResponse{Messages: []*machine.ApplyConfiguration{{Mode: in.Mode, Warnings: []string{understood}}}}, nil
}

func resources() []resource.Resource {
	stage := runtime.NewMachineStatus()
	stage.TypedSpec().Stage = runtime.MachineStageRunning
	stage.TypedSpec().Status.UnmetConditions = []runtime.UnmetCondition{{Name: "nodeReady", Reason: "no CNI"}}
	version := runtime.NewVersion()
	version.TypedSpec().Version = "v1.13.9"
	schematic := runtime.NewExtensionStatus(runtime.NamespaceName, "0")
	schematic.TypedSpec().Metadata.Name, schematic.TypedSpec().Metadata.Version = "schematic", "abc"
	link := network.NewLinkStatus(network.NamespaceName, "eth0")
	link.TypedSpec().Type, link.TypedSpec().HardwareAddr = nethelpers.LinkEther, nethelpers.HardwareAddr{0x52, 0x54, 0, 0, 0, 0xab}
	hostname := network.NewHostnameStatus(network.NamespaceName, network.HostnameID)
	hostname.TypedSpec().Hostname = "host"
	system := hardware.NewSystemInformation(hardware.SystemInformationID)
	system.TypedSpec().UUID = "ABCD"
	disk := block.NewSystemDisk(block.NamespaceName, block.SystemDiskID)
	disk.TypedSpec().DevPath = "/dev/vda"
	nodename := k8s.NewNodename(k8s.NamespaceName, k8s.NodenameID)
	nodename.TypedSpec().Nodename = "node"
	kubelet := k8s.NewKubeletSpec(k8s.NamespaceName, k8s.KubeletID)
	kubelet.TypedSpec().Image = "kubelet:1"
	scheduler := k8s.NewSchedulerConfig()
	scheduler.TypedSpec().Enabled, scheduler.TypedSpec().Image = true, "scheduler:1"
	manifest := k8s.NewManifest(k8s.ControlPlaneNamespaceName, "10-dns")
	manifest.TypedSpec().Items = []k8s.SingleManifest{{Object: map[string]any{"ports": []any{53}}}}
	active := config.NewMachineConfig(must(configloader.NewFromBytes([]byte("version: v1alpha1 # kept\nmachine: {type: worker}\n"))))
	return []resource.Resource{stage, version, schematic, link, hostname, system, disk, nodename, kubelet, scheduler, manifest, active}
}

func serve(ca *x509.CertificateAuthority, name string, clients talostls.Type, resources state.State) net.Addr {
	leaf := must(x509.NewKeyPair(ca, x509.CommonName(name), x509.IPAddresses([]net.IP{{127, 0, 0, 1}})))
	settings := must(talostls.New(talostls.WithClientAuthType(clients), talostls.WithCACertPEM(ca.CrtPEM)))
	settings.Certificates = []tls.Certificate{*leaf.Certificate}
	api := grpc.NewServer(grpc.Creds(credentials.NewTLS(settings)))
	machine.RegisterMachineServiceServer(api, service{})
	cosi.RegisterStateServer(api, server.NewState(resources))
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	go api.Serve(listener)
	return listener.Addr()
}

func main() {
	all := state.WrapCore(namespaced.NewState(inmem.Build))
	for _, one := range resources() {
		must(0, all.Create(context.Background(), one))
	}
	pair := &x509.PEMEncodedCertificateAndKey{Crt: must(os.ReadFile("ca.crt")), Key: must(os.ReadFile("ca.key"))}
	configured := serve(must(x509.NewCertificateAuthorityFromCertificateAndKey(pair)), "host", talostls.Mutual, all)
	maintenance := serve(must(x509.NewSelfSignedCertificateAuthority()), constants.MaintenanceServiceCommonName, talostls.ServerOnly, all)
	fmt.Println(configured, maintenance)
	io.Copy(io.Discard, os.Stdin)
}
