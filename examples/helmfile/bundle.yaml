# helmfile.yaml.gotmpl as one Bundle; see docs/helmfile.md. Apply it with one file of environments/.
# The GitRepository `modules` holds the folders of examples/modules.
apiVersion: timoni.contrib.fluxcd.io/v1alpha1
kind: Bundle
metadata:
  name: shop
  namespace: default
spec:
  timeout: 10m
  targetNamespace: shop
  instances:
    - name: cert-manager
      namespace: cert-manager
      module:
        sourceRef: {kind: GitRepository, name: modules}
        path: helm-release
      values:
        repository: {url: "oci://quay.io/jetstack/charts"}
        chart: {name: cert-manager, version: v1.18.2}
        helmValues:
          crds: {enabled: true}

    # A Timoni module in the place of a chart.
    - name: cache
      module:
        sourceRef: {kind: GitRepository, name: modules}
        path: cache
      valuesFrom:
        - {kind: ConfigMap, name: environment, valuesKey: cache.yaml, optional: true}

    - name: podinfo
      dependsOn: [cert-manager, cache]
      module:
        sourceRef: {kind: GitRepository, name: modules}
        path: helm-release
      valuesFrom:
        - {kind: ConfigMap, name: environment, valuesKey: podinfo.yaml}
        - {kind: ConfigMap, name: environment, valuesKey: message, targetPath: helmValues.ui.message}
      values:
        repository: {url: "https://stefanprodan.github.io/podinfo"}
        chart: {name: podinfo, version: 6.9.2}
        helmValues:
          cache: tcp://cache-primary:6379
          certificate: {create: true}
        patches:
          - patch:
              apiVersion: apps/v1
              kind: Deployment
              metadata: {name: podinfo, namespace: shop}
              spec:
                template:
                  spec: {enableServiceLinks: false}
          - target: {version: v1, kind: Service, name: podinfo}
            patch:
              - {op: add, path: /spec/sessionAffinity, value: ClientIP}
