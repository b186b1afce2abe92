kix.problem @mse_loss version 1 axes(length = 16777216) {
  %x = kix.input f32[length]
  %target = kix.input f32[length]
  %difference = kix.elementwise sub(%x, %target)
  %square = kix.elementwise mul(%difference, %difference)
  %y = kix.reduction mean(%square, axes = 0)
  kix.output %y
}
