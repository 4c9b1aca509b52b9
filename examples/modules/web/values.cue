// Defaults that change with a release. The others are in templates/config.cue.
package main

values: image: {
	repository: "nginxinc/nginx-unprivileged"
	tag:        "1.28-alpine"
}
