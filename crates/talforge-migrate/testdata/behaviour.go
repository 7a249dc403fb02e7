// Prints what a config means to Talos: the answer of every accessor that its controllers can call, one a line.
// The accessors hide the layout, so a config and its migrated form should print the same.
package main

import (
	"fmt"
	"os"
	"reflect"
	"sort"

	"github.com/siderolabs/talos/pkg/machinery/config/config"
	"github.com/siderolabs/talos/pkg/machinery/config/configloader"
)

func main() {
	loaded, err := configloader.NewFromFile(os.Args[1])
	if err != nil {
		panic(err)
	}
	var view config.Config = loaded
	dump("", reflect.ValueOf(&view).Elem())
}

func dump(path string, value reflect.Value) {
	// Some accessors cannot be called on a section that is not there.
	defer func() { _ = recover() }()

	if value.Kind() == reflect.Interface && value.IsNil() || value.Kind() == reflect.Pointer && value.IsNil() {
		return
	}
	if text, ok := value.Interface().(fmt.Stringer); ok && value.Kind() != reflect.Interface {
		fmt.Printf("%s = %q\n", path, text.String())
		return
	}
	if value.Kind() == reflect.Interface && value.NumMethod() > 0 {
		for i := range value.NumMethod() {
			call(path+"."+value.Type().Method(i).Name, value.Method(i))
		}
		return
	}
	if get := value.MethodByName("Get"); get.IsValid() && value.MethodByName("IsPresent").IsValid() {
		if results := get.Call(nil); results[1].Bool() {
			dump(path, results[0])
		}
		return
	}
	switch value.Kind() {
	case reflect.Interface, reflect.Pointer:
		dump(path, value.Elem())
	case reflect.Struct:
		for i := range value.NumField() {
			dump(path+"."+value.Type().Field(i).Name, value.Field(i))
		}
	case reflect.Map:
		keys := value.MapKeys()
		sort.Slice(keys, func(a, b int) bool { return fmt.Sprint(keys[a]) < fmt.Sprint(keys[b]) })
		for _, key := range keys {
			fmt.Printf("%s has %v\n", path, key)
			dump(fmt.Sprintf("%s[%v]", path, key), value.MapIndex(key))
		}
	case reflect.Slice:
		if bytes, ok := value.Interface().([]byte); ok {
			dump(path, reflect.ValueOf(string(bytes)))
			return
		}
		for i := range value.Len() {
			dump(fmt.Sprintf("%s[%d]", path, i), value.Index(i))
		}
	default:
		if !value.IsZero() {
			fmt.Printf("%s = %q\n", path, fmt.Sprint(value))
		}
	}
}

func call(path string, method reflect.Value) {
	defer func() { _ = recover() }()

	switch signature := method.Type(); {
	case signature.NumOut() == 0:
	case signature.NumIn() == 0:
		dump(path, method.Call(nil)[0])
	case signature.NumIn() == 1 && signature.In(0).Kind() == reflect.String:
		for _, volume := range []string{"STATE", "EPHEMERAL"} {
			dump(path+"("+volume+")", method.Call([]reflect.Value{reflect.ValueOf(volume)})[0])
		}
	}
}
