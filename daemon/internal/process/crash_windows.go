package process

// AbortOnCrash does nothing, as Windows has no SIGABRT.
func AbortOnCrash() {}
