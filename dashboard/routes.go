package dashboard

import (
	"cmp"
	"embed"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"path"
	"strings"
)

// maxRequest bounds a request's body, and so the properties that the form takes.
const maxRequest = 1 << 20

const contentPolicy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
	"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"

//go:embed assets
var assets embed.FS

// assetTypes stands in for the system's table, which on Windows may call a script plain text.
var assetTypes = map[string]string{
	".html": "text/html; charset=utf-8",
	".css":  "text/css; charset=utf-8",
	".js":   "text/javascript; charset=utf-8",
	".svg":  "image/svg+xml",
}

// ServeHTTP routes by the path's last element alone, as the page's addresses are all relative.
func (d *Dashboard) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	header := w.Header()
	header.Set("Content-Security-Policy", contentPolicy)
	header.Set("X-Content-Type-Options", "nosniff")
	header.Set("Referrer-Policy", "no-referrer")
	header.Set("Cross-Origin-Resource-Policy", "same-origin")
	header.Set("Cache-Control", "no-store")
	if d.options.Token == "" && !d.options.OwnAuth && !isLocal(r) {
		http.Error(w, "This dashboard has no token, so it answers only at localhost, on its own machine and without a proxy. Set a token to use it from elsewhere.", http.StatusForbidden)
		return
	}
	// A stripped prefix may have been asked for without its slash, which relative addresses need.
	if asked, _, _ := strings.Cut(r.RequestURI, "?"); r.URL.Path == "" && asked != "" && !strings.HasSuffix(asked, "/") {
		header.Set("Location", "./"+path.Base(asked)+"/")
		w.WriteHeader(http.StatusTemporaryRedirect)
		return
	}
	_, name := path.Split(r.URL.Path)
	r = r.Clone(r.Context())
	r.URL.Path, r.URL.RawPath = "/"+cmp.Or(name, "index.html"), ""
	r.Body = http.MaxBytesReader(w, r.Body, maxRequest)
	d.routes.ServeHTTP(w, r)
}

func (d *Dashboard) newRoutes() http.Handler {
	mux, log := http.NewServeMux(), d.options.Logger
	read := func(name string, h http.Handler) { mux.Handle("GET /"+name, d.signedIn(h)) }
	write := func(name string, h http.Handler) { mux.Handle("POST /"+name, d.signedIn(d.writable(h))) }

	mux.HandleFunc("GET /{asset}", serveAsset)
	mux.HandleFunc("POST /sign-in", d.signIn)
	mux.HandleFunc("POST /sign-out", signOut)
	read("state", answer(log, d.state))
	read("running", answer(log, d.running))
	read("schedules", answer(log, d.schedules))
	read("groups", answer(log, d.groups))
	read("letters", answer(log, d.letters))
	read("letter", answer(log, d.letter))
	write("enqueue", answer(log, d.enqueue))
	write("run-schedule", answer(log, d.runSchedule))
	write("bulk", answer(log, d.startBulk))
	write("stop-bulk", answer(log, d.stopBulk))
	return http.NewCrossOriginProtection().Handler(mux)
}

func serveAsset(w http.ResponseWriter, r *http.Request) {
	name := r.PathValue("asset")
	content, err := assets.ReadFile("assets/" + name)
	if err != nil {
		http.NotFound(w, r)
		return
	}
	w.Header().Set("Content-Type", assetTypes[path.Ext(name)])
	_, _ = w.Write(content) // the browser has gone
}

// refusal is an error that is the request's doing. Any other is put down to the queue.
type refusal struct {
	error
	status int
}

func refuse(status int, format string, args ...any) error {
	return &refusal{fmt.Errorf(format, args...), status}
}

// answer turns a function's result into a JSON response.
func answer[T any](log *slog.Logger, handle func(*http.Request) (T, error)) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		result, err := guard(log, func() (T, error) { return handle(r) })
		if err != nil {
			fail(w, err)
			return
		}
		reply(w, http.StatusOK, result)
	})
}

func fail(w http.ResponseWriter, err error) {
	status := http.StatusBadGateway
	if r, ok := errors.AsType[*refusal](err); ok {
		status = r.status
	}
	reply(w, status, map[string]string{"error": errorText(err)})
}

func reply[T any](w http.ResponseWriter, status int, result T) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(result) // the browser has gone
}

// decode reads a request's JSON body. A misspelt field must not widen a delete, so it is refused.
func decode[T any](r *http.Request) (body T, err error) {
	decoder := json.NewDecoder(r.Body)
	decoder.DisallowUnknownFields()
	err = decoder.Decode(&body)
	if _, ok := errors.AsType[*http.MaxBytesError](err); ok {
		return body, refuse(http.StatusRequestEntityTooLarge, "the request is over the limit of 1 MiB: enqueue so large a job from a file or a program")
	}
	if err != nil {
		return body, refuse(http.StatusBadRequest, "the request is malformed: %w", err)
	}
	return body, nil
}
