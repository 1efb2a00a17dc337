// Package admin operates on the state that handlers keep in a store. Like package
// conflicts it needs only the store, not the handlers' code.
package admin
