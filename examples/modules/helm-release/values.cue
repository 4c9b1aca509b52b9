// The defaults are in templates/config.cue. A list here would cap the length of the user's.
package main

values: {}
