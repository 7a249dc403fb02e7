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
	"slices"
	"sync/atomic"

	cosi "github.com/cosi-project/runtime/api/v1alpha1"
	"github.com/cosi-project/runtime/pkg/resource"
	"github.com/cosi-project/runtime/pkg/state"
	"github.com/cosi-project/runtime/pkg/state/impl/inmem"
	"github.com/cosi-project/runtime/pkg/state/impl/namespaced"
	"github.com/cosi-project/runtime/pkg/state/protobuf/server"
	talostls "github.com/siderolabs/crypto/tls"
	"github.com/siderolabs/crypto/x509"
	"github.com/siderolabs/talos/pkg/machinery/api/common"
	"github.com/siderolabs/talos/pkg/machinery/api/machine"
	"github.com/siderolabs/talos/pkg/machinery/config/configloader"
	machinetype "github.com/siderolabs/talos/pkg/machinery/config/machine"
	"github.com/siderolabs/talos/pkg/machinery/constants"
	"github.com/siderolabs/talos/pkg/machinery/nethelpers"
	"github.com/siderolabs/talos/pkg/machinery/resources/block"
	"github.com/siderolabs/talos/pkg/machinery/resources/config"
	"github.com/siderolabs/talos/pkg/machinery/resources/etcd"
	"github.com/siderolabs/talos/pkg/machinery/resources/hardware"
	"github.com/siderolabs/talos/pkg/machinery/resources/k8s"
	"github.com/siderolabs/talos/pkg/machinery/resources/network"
	"github.com/siderolabs/talos/pkg/machinery/resources/runtime"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/emptypb"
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

// Like maintenance mode before v1.13, answers only a client that has a certificate.
func (service) Version(ctx context.Context, _ *emptypb.Empty) (*machine.VersionResponse, error) {
	if client, _ := peer.FromContext(ctx); len(client.AuthInfo.(credentials.TLSInfo).State.PeerCertificates) == 0 {
		return nil, status.Error(codes.Unimplemented, "not in maintenance mode")
	}
	return &machine.VersionResponse{Messages: []*machine.Version{{Version: &machine.VersionInfo{Tag: "v1.13.9"}}}}, nil
}

var pulls atomic.Int32

// Hangs, as Talos does while it retries, and says why only in the log.
func (service) Upgrade(ctx context.Context, _ *machine.UpgradeRequest) (*machine.UpgradeResponse, error) {
	pulls.Add(1)
	<-ctx.Done()
	return nil, ctx.Err()
}

// Has one failed pull from before the test, and one for each upgrade.
func (service) Dmesg(_ *machine.DmesgRequest, stream machine.MachineService_DmesgServer) error {
	for pull := range pulls.Load() + 1 {
		line := fmt.Sprintf(`user: warning: [2026-01-01T00:00:00Z]: [talos] retrying error: failed to pull image "lab/installer:v1": pull %d: 403 Forbidden`, pull)
		if err := stream.Send(&common.Data{Bytes: []byte(line)}); err != nil {
			return err
		}
	}
	return nil
}

func blockResources() []resource.Resource {
	disk := block.NewDisk(block.NamespaceName, "vda")
	disk.TypedSpec().DevPath, disk.TypedSpec().Model = "/dev/vda", "QEMU"
	disk.TypedSpec().SetSize(12 << 30)
	data := block.NewVolumeStatus(block.NamespaceName, "ETCD")
	*data.TypedSpec() = block.VolumeStatusSpec{
		Phase: block.VolumePhaseReady, Location: "/dev/vda6", ParentLocation: "/dev/vda",
		Filesystem: block.FilesystemTypeXFS, EncryptionProvider: block.EncryptionProviderLUKS2,
	}
	failed := block.NewVolumeStatus(block.NamespaceName, "EPHEMERAL")
	failed.TypedSpec().Phase, failed.TypedSpec().ErrorMessage = block.VolumePhaseFailed, "no space"
	security := runtime.NewSecurityStateSpec(runtime.NamespaceName)
	security.TypedSpec().SecureBoot = true
	return []resource.Resource{disk, data, failed, security}
}

func controlPlaneResources() []resource.Resource {
	type object = map[string]any
	role := config.NewMachineType()
	role.SetMachineType(machinetype.TypeControlPlane)
	member := etcd.NewSpec(etcd.NamespaceName, etcd.SpecID)
	member.TypedSpec().Image = "etcd:1"
	pod := k8s.NewStaticPod(k8s.NamespaceName, k8s.SchedulerID)
	pod.TypedSpec().Pod = object{
		"metadata": object{"annotations": object{constants.AnnotationStaticPodSecretsVersion: "2"}},
		"spec":     object{"containers": []any{object{"image": "scheduler:1"}}},
	}
	podStatus := k8s.NewStaticPodStatus(k8s.NamespaceName, "kube-system/kube-scheduler-node")
	podStatus.TypedSpec().PodStatus = object{
		"conditions":        []any{object{"type": "Ready", "status": "True"}},
		"containerStatuses": []any{object{"name": "kube-scheduler", "containerID": "containerd://ab", "restartCount": 3}},
	}
	extras := k8s.NewExtraManifestsConfig()
	extras.TypedSpec().ExtraManifests = []k8s.ExtraManifest{
		{Priority: "10", Name: "dns", URL: "https://lab/dns"},
		{Priority: "99", Name: "slow", URL: "https://lab/slow"},
	}
	return []resource.Resource{role, member, pod, podStatus, extras}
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
	for _, one := range slices.Concat(resources(), blockResources(), controlPlaneResources()) {
		must(0, all.Create(context.Background(), one))
	}
	pair := &x509.PEMEncodedCertificateAndKey{Crt: must(os.ReadFile("ca.crt")), Key: must(os.ReadFile("ca.key"))}
	configured := serve(must(x509.NewCertificateAuthorityFromCertificateAndKey(pair)), "host", talostls.Mutual, all)
	maintenance := serve(must(x509.NewSelfSignedCertificateAuthority()), constants.MaintenanceServiceCommonName, talostls.ServerOnly, all)
	fmt.Println(configured, maintenance)
	io.Copy(io.Discard, os.Stdin)
}
