apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: flux-system
resources:
  - podmonitor.yaml
  - rules.yaml
configMapGenerator:
  - name: timoni-controller-dashboard
    files:
      - timoni-controller.json=dashboard.json
    options:
      disableNameSuffixHash: true
      labels:
        grafana_dashboard: "1"
      annotations:
        # Flux's variable substitution would empty Grafana's ${datasource}.
        kustomize.toolkit.fluxcd.io/substitute: disabled
