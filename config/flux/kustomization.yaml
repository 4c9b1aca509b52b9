# Lets Flux's Alert and Receiver name a Bundle. List this folder under `components` in the
# kustomization that holds Flux's own manifests; applied any other way, Flux would revert it.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - rbac.yaml
# Unlike a JSON patch, a replacement reaches every version of a CRD, however many there are.
replacements:
  - source:
      kind: ClusterRole
      name: timoni-controller-notifications
      fieldPath: metadata.annotations.[timoni.contrib.fluxcd.io/kind]
    targets:
      - select:
          kind: CustomResourceDefinition
          name: alerts.notification.toolkit.fluxcd.io
        fieldPaths:
          - spec.versions.*.schema.openAPIV3Schema.properties.spec.properties.eventSources.items.properties.kind.enum.[=Bundle]
        options:
          create: true
      - select:
          kind: CustomResourceDefinition
          name: receivers.notification.toolkit.fluxcd.io
        fieldPaths:
          - spec.versions.*.schema.openAPIV3Schema.properties.spec.properties.resources.items.properties.kind.enum.[=Bundle]
        options:
          create: true
