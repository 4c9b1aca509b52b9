package templates

import (
	"crypto/sha256"
	"encoding/hex"
	"html"
)

#Instance: {
	config: #Config

	let Name = config.metadata.name
	let Selector = {"app.kubernetes.io/name": Name}
	let Page = "<!doctype html><meta charset=utf-8><h1>\(html.Escape(config.message))</h1>\n"

	objects: [_]: metadata: config.metadata

	objects: serviceAccount: {
		apiVersion:                   "v1"
		kind:                         "ServiceAccount"
		automountServiceAccountToken: false
	}

	objects: configMap: {
		apiVersion: "v1"
		kind:       "ConfigMap"
		data: "index.html": Page
	}

	objects: service: {
		apiVersion: "v1"
		kind:       "Service"
		spec: {
			selector: Selector
			ports: [{name: "http", port: 80, targetPort: "http"}]
		}
	}

	objects: deployment: {
		apiVersion: "apps/v1"
		kind:       "Deployment"
		spec: {
			replicas: config.replicas
			selector: matchLabels: Selector
			template: metadata: {
				labels: Selector
				// A new page rolls the Pods, so that Ready means it is being served.
				annotations: "checksum/page": hex.Encode(sha256.Sum256(Page))
			}
			template: spec: {
				serviceAccountName: Name
				securityContext: {
					runAsNonRoot: true
					seccompProfile: type: "RuntimeDefault"
				}
				containers: [{
					name:  "nginx"
					image: config.image.reference
					ports: [{name: "http", containerPort: 8080}]
					readinessProbe: httpGet: {path: "/", port: "http"}
					resources: limits: memory: "64Mi"
					securityContext: {
						allowPrivilegeEscalation: false
						capabilities: drop: ["ALL"]
					}
					volumeMounts: [{name: "page", mountPath: "/usr/share/nginx/html"}]
				}]
				volumes: [{name: "page", configMap: name: Name}]
			}
		}
	}

	if config.networkPolicy.enabled {
		objects: networkPolicy: {
			apiVersion: "networking.k8s.io/v1"
			kind:       "NetworkPolicy"
			spec: {
				podSelector: matchLabels: Selector
				ingress: [{from: [{podSelector: {}}]}]
			}
		}
	}
}
