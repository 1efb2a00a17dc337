package redisstore

// PageSize lowers the size of a page, and with it every other limit on a key. It must be a multiple of 512.
func PageSize(bytes int) Option { return func(d *driver) { d.pageSize = bytes } }

// HashTag lets a test ask a server for a shard's slot.
var HashTag = hashTag
