package templates

#Instance: {
	config: #Config

	primary: (#Server & {
		#config: config
		#role:   "primary"
		#count:  1
		#flags: []
	}).objects

	replicas: (#Server & {
		#config: config
		#role:   "replica"
		#count:  config.replicas
		#flags: ["--replicaof", "\(config.metadata.name)-primary", "\(_port)"]
	}).objects
}

_port: 6379

// The Service and the Deployment of one role.
#Server: {
	#config: #Config
	#role:   string
	#count:  int
	#flags: [...string]

	let Selector = {
		"app.kubernetes.io/name":      #config.metadata.name
		"app.kubernetes.io/component": #role
	}
	let Metadata = {
		name:      "\(#config.metadata.name)-\(#role)"
		namespace: #config.metadata.namespace
		labels: {#config.metadata.labels, Selector}
	}

	objects: [{
		apiVersion: "v1"
		kind:       "Service"
		metadata:   Metadata
		spec: {
			selector: Selector
			ports: [{name: "valkey", port: _port, targetPort: "valkey"}]
		}
	}, {
		apiVersion: "apps/v1"
		kind:       "Deployment"
		metadata:   Metadata
		spec: {
			replicas: #count
			selector: matchLabels: Selector
			template: metadata: labels: Selector
			template: spec: {
				automountServiceAccountToken: false
				securityContext: {
					runAsNonRoot: true
					runAsUser:    999
					seccompProfile: type: "RuntimeDefault"
				}
				containers: [{
					name:  "valkey"
					image: #config.image.reference
					args: [
						"--save", "",
						"--maxmemory", "\(#config.maxMemory)mb",
						"--maxmemory-policy", "allkeys-lru",
						for flag in #flags {flag},
					]
					ports: [{name: "valkey", containerPort: _port}]
					readinessProbe: tcpSocket: port: "valkey"
					resources: limits: memory:       "\(#config.maxMemory*2)Mi"
					securityContext: {
						allowPrivilegeEscalation: false
						capabilities: drop: ["ALL"]
					}
					volumeMounts: [{name: "data", mountPath: "/data"}]
				}]
				volumes: [{name: "data", emptyDir: {}}]
			}
		}
	}]
}
