// Defaults that change with a release. The others are in templates/config.cue.
package main

values: image: {
	repository: "valkey/valkey"
	tag:        "8.1-alpine"
}
