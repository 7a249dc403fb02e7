// Runs Go templates with Sprig's functions, as the source tools do. It reads {"data": {...}, "templates": [...]} from
// the file that it is given, and prints a JSON list of what each template gives, with null for one that fails.
package main

import (
	"encoding/json"
	"net/netip"
	"net/url"
	"os"
	"strings"
	"text/template"

	"github.com/Masterminds/sprig/v3"
)

func main() {
	var input struct {
		Data      map[string]any
		Templates []string
	}
	if err := json.Unmarshal(must(os.ReadFile(os.Args[1])), &input); err != nil {
		panic(err)
	}
	data := withIntegers(input.Data).(map[string]any)
	// The tools hand addresses and URLs to a template as values with methods.
	data["Addr"] = netip.MustParseAddr(data["Addr"].(string))
	data["URL"] = must(url.Parse(data["URL"].(string)))

	results := make([]any, len(input.Templates))
	for i, text := range input.Templates {
		var out strings.Builder
		// The importer takes a missing key for an error, so Go is asked to do the same.
		parsed, err := template.New("case").Funcs(sprig.TxtFuncMap()).Option("missingkey=error").Parse(text)
		if err == nil && parsed.Execute(&out, data) == nil {
			results[i] = out.String()
		}
	}
	must(os.Stdout.Write(must(json.Marshal(results))))
}

// The tools read their data from YAML, where a whole number is an int. JSON makes every number a float64.
func withIntegers(value any) any {
	switch value := value.(type) {
	case float64:
		if value == float64(int(value)) {
			return int(value)
		}
	case []any:
		for i, item := range value {
			value[i] = withIntegers(item)
		}
	case map[string]any:
		for key, item := range value {
			value[key] = withIntegers(item)
		}
	}
	return value
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}
