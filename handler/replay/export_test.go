package replay

// InSmallSteps has even a short input loaded in bulk, through temporary files and in many commits.
func InSmallSteps(options Options) Options {
	options.bulkLimits = bulkLimits{
		minRows: 1, minCommit: 1, shortCommit: 1, maxCommit: 1 << 30, checkEvery: 1 << 30, memory: 2 << 10,
	}
	return options
}

// CheckingOften is InSmallSteps, and also looks for other writers after every row.
func CheckingOften(options Options) Options {
	options = InSmallSteps(options)
	options.bulkLimits.checkEvery = 1
	return options
}
