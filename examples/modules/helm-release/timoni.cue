// A Helm chart, installed by Flux's helm-controller. The instance is ready when the release is.
package main

import "timoni.sh/helm-release/templates"

values: templates.#Config

timoni: {
	apiVersion: "v1alpha1"

	instance: templates.#Instance & {
		config: values
		config: metadata: {
			name:      string @tag(name)
			namespace: string @tag(namespace)
		}
	}

	apply: release: instance.objects
}
