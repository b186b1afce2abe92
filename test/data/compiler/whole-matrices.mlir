// Folds over all the rows of a product that one CTA cannot hold.

kix.problem @standardised version 1 {
  %x = kix.input f32[2, 1100, 24] normal(0, 1)
  %w = kix.input f32[2, 24, 20] normal(0, 1)
  %y = kix.matmul(%x, %w)
  %positive = kix.elementwise gt(%y, 0)
  %count = kix.reduction sum(%positive, axes = 1)
  %peak = kix.reduction max(%y, axes = 1, keepdim = true)
  %below = kix.elementwise sub(%y, %peak)
  %z = kix.layer_norm(%below, axis = 1)
  kix.output %z, %peak, %count
}
