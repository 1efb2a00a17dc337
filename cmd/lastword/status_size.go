package main

import (
	"fmt"
	"time"

	"github.com/lastword/lastword/admin"
	"github.com/lastword/lastword/internal/finding"
)

func describeSize(s *admin.HandlerStatus) string {
	if s.Bytes == 0 {
		return "unknown: the store does not say"
	}
	size := "about " + formatBytes(s.Bytes)
	if s.GrowthPeriod == 0 {
		return size + "; its growth a day is not known yet"
	}
	growth := "growing by " + formatBytes(s.BytesPerDay)
	if s.BytesPerDay < 0 {
		growth = "shrinking by " + formatBytes(-s.BytesPerDay)
	}
	return fmt.Sprintf("%s, %s a day over the last %s", size, growth, finding.Span(s.GrowthPeriod.Round(time.Minute)))
}

// formatBytes gives three significant digits.
func formatBytes(bytes int64) string {
	units := []string{"B", "kB", "MB", "GB", "TB", "PB", "EB"}
	number := float64(bytes)
	for number >= 999.5 {
		number /= 1000
		units = units[1:]
	}
	return fmt.Sprintf("%.3g %s", number, units[0])
}
