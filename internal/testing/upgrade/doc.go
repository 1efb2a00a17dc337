// Package upgrade has only tests. They upgrade a running service from the last release, as CHANGELOG.md says to.
package upgrade
