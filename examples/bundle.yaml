# Two modules from examples/modules, delivered in order. `make demo` runs this file against its
# own registry. Elsewhere, push the modules first and put your registry in the two URLs:
#
#   timoni mod push examples/modules/cache oci://registry.example.com/modules/cache -v 1.0.0
#   timoni mod push examples/modules/web oci://registry.example.com/modules/web -v 1.0.0
apiVersion: source.toolkit.fluxcd.io/v1
kind: OCIRepository
metadata:
  name: cache
  namespace: default
spec:
  interval: 10m
  url: oci://registry.example.com/modules/cache
  ref:
    semver: 1.x
---
apiVersion: source.toolkit.fluxcd.io/v1
kind: OCIRepository
metadata:
  name: web
  namespace: default
spec:
  interval: 10m
  url: oci://registry.example.com/modules/web
  ref:
    semver: 1.x
---
apiVersion: timoni.contrib.fluxcd.io/v1alpha1
kind: Bundle
metadata:
  name: shop
  namespace: default
spec:
  interval: 10m
  targetNamespace: shop
  instances:
    - name: cache
      module:
        sourceRef: {kind: OCIRepository, name: cache}
      values:
        maxMemory: 128
    - name: web
      module:
        sourceRef: {kind: OCIRepository, name: web}
      values:
        replicas: 2
        message: Welcome to the shop
        networkPolicy: {enabled: true}
