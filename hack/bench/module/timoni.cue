// The benchmark's app. Its Kubernetes schemas are generated when the benchmark starts.
package main

import "timoni.sh/bench/templates"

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

	apply: app: [for object in instance.objects {object}, for page in instance.pages {page}]
	if instance.config.secondStage {
		apply: after: [instance.after]
	}
}
