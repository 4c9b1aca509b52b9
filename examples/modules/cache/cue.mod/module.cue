module: "timoni.sh/cache"
language: version: "v0.9.0"
