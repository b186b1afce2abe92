kix.problem @pool version 1 axes(images = 4, channels = 3, height = 128, width = 256) {
  %x = kix.input f32[images, channels, height, width] uniform(0, 1)
  %weight = kix.parameter "weight" f32[channels] constant(1)
  %bias = kix.parameter "bias" f32[channels] constant(0)
  %normed = kix.batch_norm(%x, %weight, %bias)
  %active = kix.elementwise relu(%normed)
  %y = kix.pool avg(%active, window = 2, stride = 2)
  kix.output %y
}
