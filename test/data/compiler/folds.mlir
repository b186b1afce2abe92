// Folds that run in a contraction's kernel, at extents that leave every tile ragged.

// Statistics far from zero, in parts, and a softmax that needs them.
kix.problem @statistics version 1 {
  %x = kix.input f32[300, 20] normal(50, 1)
  %w = kix.input f32[20, 13]
  %y = kix.matmul(%x, %w)
  %normed = kix.batch_norm(%y)
  %peak = kix.reduction max(%y, axes = 0)
  %total = kix.reduction sum(%y, axes = [0, 1])
  kix.output %normed, %peak, %total
}

kix.problem @softmax_of_columns version 1 {
  %x = kix.input f32[2, 70, 9]
  %w = kix.input f32[9, 21]
  %bias = kix.input f32[21]
  %y = kix.matmul(%x, %w)
  %shifted = kix.elementwise add(%y, %bias)
  %shares = kix.softmax(%shifted, axis = 2)
  %least = kix.reduction min(%shares, axes = 2)
  %bent = kix.elementwise tanh(%least)
  %total = kix.reduction sum(%bent, axes = [0, 1])
  %normed = kix.layer_norm(%shifted)
  kix.output %shares, %total, %normed
}

// Each group is a few columns, so the statistics take two stages.
kix.problem @groups_of_columns version 1 {
  %x = kix.input f32[2, 6, 5]
  %w = kix.input f32[2, 5, 150]
  %y = kix.matmul(%x, %w)
  %normed = kix.group_norm(%y, groups = 2)
  %grouped = kix.reshape(%y, shape = [2, 3, 2, 150])
  %peak = kix.reduction max(%grouped, axes = [2, 3])
  kix.output %normed, %peak
}

// The softmax and its sums are computed where they are read, and the norms need the whole matrix.
kix.problem @whole_matrix version 1 {
  %scores = kix.input f32[3, 19, 11]
  %x = kix.input f32[3, 19, 150]
  %shares = kix.softmax(%scores, axis = 2)
  %mass = kix.reduction sum(%shares, axes = 1, keepdim = true)
  %turned = kix.permute(%x, order = [0, 2, 1])
  %y = kix.matmul(%turned, %shares)
  %rest = kix.elementwise sub(%y, %mass)
  %length = kix.reduction norm(%rest, axes = 1, keepdim = true)
  %unit = kix.elementwise div(%rest, %length)
  %flat = kix.reshape(%unit, shape = [3, 1650])
  %normed = kix.layer_norm(%flat)
  kix.output %normed
}
