package migrate

// A commit for every few rows gives tests many places to interrupt at.
func init() { commitSize = 2 << 10 }
