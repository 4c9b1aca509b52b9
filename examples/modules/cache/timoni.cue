// An in-memory Valkey cache: a primary, then read replicas that follow it.
package main

import "timoni.sh/cache/templates"

values: templates.#Config

timoni: {
	apiVersion: "v1alpha1"

	instance: templates.#Instance & {
		config: values
		config: {
			metadata: {
				name:      string @tag(name)
				namespace: string @tag(namespace)
			}
			moduleVersion: string @tag(mv, var=moduleVersion)
			kubeVersion:   string @tag(kv, var=kubeVersion)
		}
	}

	// Each field is a stage. The replicas start only once the primary is ready.
	apply: {
		primary:  instance.primary
		replicas: instance.replicas
	}
}
