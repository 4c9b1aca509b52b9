module: "timoni.sh/web"
language: version: "v0.9.0"
