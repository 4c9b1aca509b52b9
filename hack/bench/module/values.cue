package main

values: image: {
	repository: "registry.example.com/app"
	tag:        "1.0"
}
