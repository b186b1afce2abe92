// Running sums that end in an exponential.

// A state-space model's decay from each step to each later one.
kix.problem @decays version 1 {
  %rates = kix.input f32[3, 96] normal(0, 2)
  %x = kix.input f32[3, 96, 40]
  %sums = kix.cumulative sum(%rates, axis = 1)
  %to = kix.reshape(%sums, shape = [3, 96, 1])
  %from = kix.reshape(%sums, shape = [3, 1, 96])
  %between = kix.elementwise sub(%to, %from)
  %ones = kix.fill(shape = [96, 96], value = 1, dtype = bool)
  %causal = kix.triangle lower(%ones, diagonal = 0)
  %masked = kix.elementwise where(%causal, %between, -inf)
  %decays = kix.elementwise exp(%masked)
  %y = kix.matmul(%decays, %x)
  kix.output %y
}

// The sums are outputs too, and one sums the other's totals.
kix.problem @sums_of_sums version 1 {
  %rates = kix.input f32[5, 7, 33] normal(0, 1)
  %sums = kix.cumulative sum(%rates, axis = 2)
  %totals = kix.slice(%sums, axis = 2, start = -1)
  %carried = kix.cumulative sum(%totals, axis = 1)
  %both = kix.elementwise add(%sums, %carried)
  %halved = kix.elementwise mul(%both, -0.5)
  %growth = kix.elementwise exp(%halved)
  kix.output %growth, %sums, %both
}

// Most exponentials overflow or vanish, and the rows are split among jobs.
kix.problem @beyond_the_range version 1 {
  %rates = kix.input f32[2, 40000] normal(0, 1000)
  %sums = kix.cumulative sum(%rates, axis = 1)
  %capped = kix.elementwise gt(%sums, 0)
  %negative = kix.elementwise where(%capped, inf, %sums)
  %growth = kix.elementwise exp(%negative)
  kix.output %growth
}
