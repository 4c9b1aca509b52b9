package templates

import (
	"list"

	"kubernetes.example/appsv1"
	"kubernetes.example/autoscalingv2"
	"kubernetes.example/batchv1"
	"kubernetes.example/corev1"
	"kubernetes.example/networkingv1"
)

#Config: {
	metadata: {name: string, namespace: string}
	moduleVersion: string
	kubeVersion:   string

	metadata: labels: {
		"app.kubernetes.io/name":    metadata.name
		"app.kubernetes.io/version": moduleVersion
	}

	image: {repository: string, tag: string}
	message:     string
	port:        *80 | int & >0 & <65536
	replicas:    *0 | int & >=0
	secondStage: *false | bool
	pages:       *0 | int & >=0

	resources: corev1.#ResourceRequirements & {requests: {cpu: *"10m" | string, memory: *"32Mi" | string}}
	securityContext: corev1.#SecurityContext & {allowPrivilegeEscalation: *false | bool}
	affinity: *{
		podAntiAffinity: preferredDuringSchedulingIgnoredDuringExecution: [{
			weight: 1
			podAffinityTerm: {topologyKey: "kubernetes.io/hostname", labelSelector: matchLabels: "app.kubernetes.io/name": metadata.name}
		}]
	} | corev1.#Affinity
	tolerations?: [...corev1.#Toleration]
	autoscaling?: autoscalingv2.#HorizontalPodAutoscalerSpec
	ingress?:     networkingv1.#IngressSpec
}

#Instance: {
	config: #Config

	let Name = config.metadata.name
	let Selector = {"app.kubernetes.io/name": Name}

	// As in most modules, each object checks the whole configuration again.
	objects: [_]: _config: #Config & config

	objects: serviceAccount: corev1.#ServiceAccount & {
		apiVersion: "v1"
		kind:       "ServiceAccount"
		metadata:   config.metadata
	}

	objects: configMap: corev1.#ConfigMap & {
		apiVersion: "v1"
		kind:       "ConfigMap"
		metadata:   config.metadata
		data: message: config.message
	}

	objects: service: corev1.#Service & {
		apiVersion: "v1"
		kind:       "Service"
		metadata:   config.metadata
		spec: {
			selector: Selector
			ports: [{name: "http", port: config.port, protocol: "TCP", targetPort: "http"}]
		}
	}

	objects: deployment: appsv1.#Deployment & {
		apiVersion: "apps/v1"
		kind:       "Deployment"
		metadata:   config.metadata
		spec: {
			replicas: config.replicas
			selector: matchLabels: Selector
			template: metadata: labels: config.metadata.labels
			template: spec: {
				serviceAccountName: Name
				containers: [{
					name:  "app"
					image: "\(config.image.repository):\(config.image.tag)"
					envFrom: [{configMapRef: name: Name}]
					ports: [{name: "http", containerPort: 8080, protocol: "TCP"}]
					livenessProbe: httpGet: {path: "/healthz", port: "http"}
					readinessProbe: httpGet: {path: "/readyz", port: "http"}
					resources:       config.resources
					securityContext: config.securityContext
				}]
				affinity: config.affinity
				if config.tolerations != _|_ {tolerations: config.tolerations}
			}
		}
	}

	// Evaluated but not applied, like a module's tests.
	tests: [for path in ["healthz", "readyz", "metrics", "version", "config", "env", "token", "cache"] {
		batchv1.#Job & {
			_config:  #Config & config
			metadata: config.metadata
			spec: template: spec: objects.deployment.spec.template.spec & {restartPolicy: "Never", hostname: path}
		}
	}]

	pages: [for number in list.Range(0, config.pages, 1) {
		apiVersion: "v1"
		kind:       "ConfigMap"
		metadata: {name: "\(Name)-\(number)", namespace: config.metadata.namespace, labels: config.metadata.labels}
		data: page: "\(number)"
	}]

	after: {
		apiVersion: "v1"
		kind:       "ConfigMap"
		metadata: {name: "\(Name)-after", namespace: config.metadata.namespace}
	}
}
