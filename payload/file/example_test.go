package file_test

import (
	"errors"
	"fmt"
	"io/fs"

	"github.com/millrace/millrace/payload/file"
)

func ExampleOpenExisting() {
	_, err := file.OpenExisting("misspelled")
	fmt.Println(errors.Is(err, fs.ErrNotExist))
	// Output: true
}
