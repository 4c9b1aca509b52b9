# No `discover`: an Application names the plugin. Otherwise it would also render the Bundle
# manifests that are meant for the controller.
apiVersion: argoproj.io/v1alpha1
kind: ConfigManagementPlugin
metadata:
  name: timoni
spec:
  generate:
    command: [timoni-controller]
    args: [build, --output, argocd]
  parameters:
    static:
      - name: name
        tooltip: For a module, the instance's name. Defaults to the Application's.
      - name: namespace
        tooltip: Namespace of a module's instance or of a Bundle manifest. Defaults to the destination's.
      - name: values-files
        collectionType: array
        tooltip: For a module, values in CUE, YAML or JSON, merged in order.
      - name: values
        tooltip: For a module, YAML that is merged last.
      - name: package
        tooltip: For a module, the CUE package, if not main.
      - name: files
        collectionType: array
        tooltip: Timoni bundle files or Bundle manifests. Defaults to bundle.cue, .yaml, .yml and .json.
      - name: runtime-files
        collectionType: array
        tooltip: Runtime files for Timoni bundle files.
      - name: runtime-vars
        collectionType: map
        tooltip: Runtime variables. They win over the plugin's env.
      - name: sources
        collectionType: map
        tooltip: Folders of the repository, by the source, module URL or instance that they stand for.
      - name: cluster
        tooltip: Cluster of spec.clusters or of the runtime files.
      - name: module-version
        tooltip: Version that the modules see.
      - name: kube-version
        tooltip: Kubernetes version that the modules see. Defaults to the destination's.
      - name: registry-insecure
        itemType: boolean
        string: "false"
        tooltip: Allows plain HTTP for the modules of Timoni bundle files.
      - name: create-namespaces
        itemType: boolean
        string: "false"
        tooltip: Adds the instances' namespaces, never to be pruned.
