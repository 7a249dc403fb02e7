// Command talos renders and validates cases with Talos's own Go module, for `cargo xtask compare` and `answers`.
//
// Its argument is a secrets bundle. It reads one JSON question a line and writes one JSON answer a line.
package main

import (
	"encoding/json"
	"errors"
	"io"
	"log"
	"os"
	"strings"

	"github.com/siderolabs/talos/pkg/machinery/config"
	"github.com/siderolabs/talos/pkg/machinery/config/configloader"
	"github.com/siderolabs/talos/pkg/machinery/config/configpatcher"
	"github.com/siderolabs/talos/pkg/machinery/config/encoder"
	"github.com/siderolabs/talos/pkg/machinery/config/generate"
	"github.com/siderolabs/talos/pkg/machinery/config/generate/secrets"
	"github.com/siderolabs/talos/pkg/machinery/config/machine"
	"github.com/siderolabs/talos/pkg/machinery/config/validation"
)

type question struct {
	Name, Endpoint, Role, Contract, Kubernetes, Disk, Image string
	Mode                                                    platformMode
	Patches                                                 []string
}

// An answer's outcome is the last step that was reached: crashes, refuses, prints, invalid or valid.
type answer struct {
	Outcome string `json:"outcome"`
	Config  string `json:"config"`
	Reason  string `json:"reason"`
}

type platformMode string

func (m platformMode) String() string        { return string(m) }
func (m platformMode) RequiresInstall() bool { return m == "metal" }
func (m platformMode) InContainer() bool     { return m == "container" }

func main() {
	bundle, err := secrets.LoadBundle(os.Args[1])
	in, out := json.NewDecoder(os.Stdin), json.NewEncoder(os.Stdout)

	for err == nil {
		var next question
		if err = in.Decode(&next); err == nil {
			err = out.Encode(next.ask(bundle))
		}
	}

	if !errors.Is(err, io.EOF) {
		log.Fatal(err)
	}
}

func (q question) ask(bundle *secrets.Bundle) (reached answer) {
	reached.Outcome = "crashes"

	// After a panic, the answer so far stands.
	defer func() { _ = recover() }()

	text, err := q.render(bundle)
	if err != nil {
		return answer{Outcome: "refuses", Reason: err.Error()}
	}

	// Output that Talos cannot read counts as a crash.
	loaded, err := configloader.NewFromBytes(text)
	if err != nil {
		return reached
	}

	reached = answer{Outcome: "prints", Config: string(text)}

	if _, err = offlineCheck(loaded)(q.Mode, validation.WithLocal()); err != nil {
		return answer{Outcome: "invalid", Config: reached.Config, Reason: err.Error()}
	}

	return answer{Outcome: "valid", Config: reached.Config}
}

func (q question) render(bundle *secrets.Bundle) ([]byte, error) {
	contract, err := config.ParseContractFromVersion(q.Contract)
	if err != nil {
		return nil, err
	}

	input, err := generate.NewInput(q.Name, q.Endpoint, q.Kubernetes, generate.WithSecretsBundle(bundle),
		generate.WithVersionContract(contract), generate.WithInstallDisk(q.Disk), generate.WithInstallImage(q.Image))
	if err != nil {
		return nil, err
	}

	role, err := machine.ParseType(q.Role)
	if err != nil {
		return nil, err
	}

	base, err := input.Config(role)
	if err != nil {
		return nil, err
	}

	patches, err := configpatcher.LoadPatches(q.Patches)
	if err != nil {
		return nil, err
	}

	// The copy keeps a merge from changing defaults that later cases share.
	result := base.Clone()

	for _, patch := range patches {
		patched, err := configpatcher.Apply(configpatcher.WithConfig(result), []configpatcher.Patch{patch})
		if err == nil {
			result, err = patched.Config()
		}

		if err != nil && strings.HasPrefix(err.Error(), "failure decoding talos machine config") {
			panic("a JSON patch was handed a printed config that cannot be read")
		}

		if err != nil {
			return nil, err
		}

		for _, document := range result.Documents() {
			if _, ok := document.(configloader.Selector); ok {
				panic("a delete that found no document became one, so the config can never be read")
			}
		}
	}

	return result.EncodeBytes(encoder.WithComments(encoder.CommentsDisabled))
}

type check = func(validation.RuntimeMode, ...validation.Option) ([]string, error)

// Releases call the offline check by different names.
func offlineCheck(loaded any) check {
	if newer, ok := loaded.(interface {
		ValidateAsClient(validation.RuntimeMode, ...validation.Option) ([]string, error)
	}); ok {
		return newer.ValidateAsClient
	}

	return loaded.(interface {
		Validate(validation.RuntimeMode, ...validation.Option) ([]string, error)
	}).Validate
}
