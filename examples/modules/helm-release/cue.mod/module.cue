module: "timoni.sh/helm-release"
language: version: "v0.9.0"
