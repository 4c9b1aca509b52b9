package templates

import "strings"

// The values that an instance accepts.
#Config: {
	// Set by Timoni.
	metadata: {name: string, namespace: string}
	moduleVersion: string
	kubeVersion:   string

	metadata: labels: {
		"app.kubernetes.io/name":    metadata.name
		"app.kubernetes.io/version": strings.Replace(moduleVersion, "+", "_", -1)
	}

	image: {
		repository: string
		tag:        string
		digest:     *"" | =~"^sha256:[0-9a-f]{64}$"
		reference: [
			if digest != "" {"\(repository):\(tag)@\(digest)"},
			"\(repository):\(tag)",
		][0]
	}

	replicas: *1 | int & >=0

	// The text of the page.
	message: *"Hello from Timoni" | string

	// Admit traffic only from the instance's own namespace.
	networkPolicy: enabled: *false | bool
}
