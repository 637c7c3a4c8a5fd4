package sqlite

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	driver "modernc.org/sqlite"

	"github.com/millrace/millrace/queue"
)

// A process loses its ordinary locks on a file when any of its code closes that file, as after
// os.ReadFile. The next program to close the database then thinks itself the last, and deletes the
// log. Linux's OFD locks have no such flaw. They must be chosen before the process first uses any
// database, which may be before Open. Where they cannot be had, [place.check] sees the log go.
func init() { _, _ = driver.OFDLocking(true) }

// place knows which files were at a database's path when it was opened. An open file outlives its
// name, and what is written to it after that reaches no other process.
type place struct {
	path     string // absolute
	resolved string // with no symbolic links; the log lies beside this one
	database os.FileInfo
	log      map[string]os.FileInfo // the -wal and -shm files, by path

	// immutable is set for a file that may only be read and that nobody has open. It is read with no
	// log, since one made by this user would stay behind and lock the file's owner out.
	immutable bool
}

func locate(absolute string, readOnly bool) (p *place, err error) {
	p = &place{path: absolute, log: map[string]os.FileInfo{}}
	if p.resolved, err = filepath.EvalSymlinks(absolute); err != nil {
		return nil, err
	}
	_, err = os.Stat(p.resolved + "-wal")
	p.immutable = readOnly && errors.Is(err, fs.ErrNotExist)
	p.database, err = os.Stat(absolute)
	return p, err
}

// addLog notes the log's files, once a connection holds them open.
func (p *place) addLog() (err error) {
	for _, name := range []string{p.resolved + "-wal", p.resolved + "-shm"} {
		if p.log[name], err = os.Stat(name); err != nil {
			return err
		}
	}
	return nil
}

// is reports whether other, which may be nil, is the database.
func (p *place) is(other os.FileInfo) bool { return os.SameFile(p.database, other) }

// sharesLog reports whether a connection to the resolved path writes to this database's log. One to
// a copy does not, and neither does one to a hard link.
func (p *place) sharesLog(resolved string) bool {
	log, err := os.Stat(resolved + "-wal")
	return err == nil && os.SameFile(log, p.log[p.resolved+"-wal"])
}

// check returns an error unless the open files are still the ones at their paths.
func (p *place) check() error {
	err := stillAt(p.path, p.database)
	for name, opened := range p.log {
		err = cmp.Or(err, stillAt(name, opened))
	}
	if err != nil || !p.immutable {
		return err
	}
	_, noLog := os.Stat(p.resolved + "-wal")
	now, err := os.Stat(p.path)
	if err == nil && (noLog == nil || !now.ModTime().Equal(p.database.ModTime())) {
		return queue.Permanent(errors.New("another program has used it since it was opened read-only: open it again"))
	}
	return err
}

func stillAt(path string, opened os.FileInfo) error {
	if surelyAt(path, opened) {
		return nil
	}
	now, err := os.Stat(path)
	if errors.Is(err, fs.ErrNotExist) || err == nil && !os.SameFile(opened, now) {
		return queue.Permanent(fmt.Errorf("%s was deleted, moved or replaced while in use: restart this program", filepath.Base(path)))
	}
	return err
}
